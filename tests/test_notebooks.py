import re
import runpy

import pytest

from tests.helpers.support import ROOT

nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")

SCRIPT = runpy.run_path(ROOT / "scripts" / "run_notebooks.py")

pytestmark = pytest.mark.parametrize("path", sorted(SCRIPT["FOLDER"].glob("*.ipynb")), ids=lambda path: path.stem)


def pictures(notebook):
    """Return how many each cell shows."""
    return [sum("image/jpeg" in own.get("data", {}) for own in cell.get("outputs", ())) for cell in notebook.cells]


@pytest.mark.slow
def test_it_runs_and_draws_where_it_has_stored_pictures(path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM")
    assert pictures(SCRIPT["executed"](path)) == pictures(nbformat.read(path, 4)), "run make notebooks"


def test_it_is_stored_small_and_clean_from_one_run(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert any(pictures(notebook))
    assert path.stat().st_size < SCRIPT["MAX_BYTES"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1)), "run make notebooks"
    for output in (output for cell in code for output in cell.outputs):
        assert (output.output_type, output.get("name")) not in [("error", None), ("stream", "stderr")]
        text = output.get("text") or output.data.get("text/plain", "")
        assert not re.search(r"(^|[\s'\"(])/\w+/", text), "it names a folder of the machine that ran it"
