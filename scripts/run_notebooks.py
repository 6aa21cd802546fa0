"""Run the notebooks, or those that are named, and store their outputs for readers who do not run them."""

import sys
from pathlib import Path

import nbclient
import nbformat

FOLDER = Path(__file__).parents[1] / "notebooks"
MAX_BYTES = 1_000_000
NOT_STORED = "not-stored"  # the tag of a cell whose output is true only of the machine that runs it

_WIDGET = "application/vnd.jupyter.widget-view+json"


def executed(path: Path) -> nbformat.NotebookNode:
    """Return a notebook with fresh outputs, as they are stored."""
    notebook = nbformat.read(path, 4)
    nbclient.NotebookClient(
        notebook,
        timeout=600,
        resources={"metadata": {"path": path.parent}},
        extra_arguments=["--InlineBackend.figure_formats=jpeg"],  # a photograph is ten times as large in PNG
        coalesce_streams=True,
        record_timing=False,
        store_widget_state=False,
    ).execute()
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if NOT_STORED in cell.metadata.get("tags", ()):
            cell.outputs = []
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(_WIDGET, None)  # it ends with its kernel, and would hide the picture beside it
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(FOLDER.glob("*.ipynb"))):
        data = (nbformat.writes(executed(path)) + "\n").encode()
        if len(data) >= MAX_BYTES:
            sys.exit(f"{path.name} would take {len(data):,} bytes, and must stay under {MAX_BYTES:,}")
        path.write_bytes(data)
        print(f"{path.name}: {len(data):,} bytes")
