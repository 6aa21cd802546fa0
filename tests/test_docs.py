"""The Python examples of each page run, in order, from the root of the checkout."""

import re
import runpy

import pytest

from tests.helpers.support import ROOT

PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_give_the_shapes_that_they_state(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(code, names)
        for name, shape in re.findall(r"^(\w+) = .*#.*?(\(\d[\d, ]*\))", code, re.MULTILINE):
            assert str(names[name].shape) == shape


def test_the_api_reference_is_current():
    script = runpy.run_path(ROOT / "scripts" / "api_reference.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run scripts/api_reference.py"


def test_the_api_reference_names_errors_as_python_does():
    script = runpy.run_path(ROOT / "scripts" / "api_reference.py")
    docstring = "Sum.\n\nRaises\n------\nValueError\n    If it is\n    empty.\nOSError\n    If it is gone."
    expected = "Sum.\n\nRaises `ValueError` if it is empty.\n\nRaises `OSError` if it is gone."
    assert script["_markdown"](docstring) == expected


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")):
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
