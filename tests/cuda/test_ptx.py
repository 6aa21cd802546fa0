"""The simulator runs code that the compiler rejects, so every kernel is also compiled."""

import re

import pytest

from tests.helpers.support import ROOT, run_python

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ptx")]

# These work in float64 on purpose: tap positions, boxes, pixels whose scaling must round once, and sums of any size.
MAY_USE_FLOAT64 = (
    "network.crops._plan",
    "network.colours._colours",
    "hog.tables._plan",
    "network.head._find_hits",
    "suppression._suppress",
    "resize._plan",
    "pixels._convert",
    "hog.cell_blocks._normalise_cells",
    "hog.unit_cells._unit_cells",
)


# With one worker for this file, the kernels are compiled once.
@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ptx")
    run_python(
        f"from tests.helpers import compile_kernels; compile_kernels.main({str(folder)!r})", NUMBA_ENABLE_CUDASIM="0"
    )
    return [(*path.stem.split("-")[:2], path.read_text()) for path in folder.iterdir()]


def test_every_kernel_compiles(compiled):
    folder = ROOT / "visionops" / "cuda"
    kernels = {
        ".".join([*path.relative_to(folder).with_suffix("").parts, name]).replace(".__init__", "")
        for path in folder.rglob("*.py")
        for name in re.findall(r"@kernel\s+def (\w+)", path.read_text())
    }
    assert {name for name, _, _ in compiled} == kernels


def test_float32_stays_float32(compiled):
    promoted = {name for name, dtypes, ptx in compiled if ".f64" in ptx and "float64" not in dtypes}
    assert promoted <= set(MAY_USE_FLOAT64)


def test_no_kernel_uses_local_memory(compiled):
    assert [name for name, _, ptx in compiled if ".local" in ptx] == []
