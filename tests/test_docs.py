"""The Python examples of each page run, in order, from the root of the checkout."""

import re

import pytest

from tests.support import ROOT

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
