"""Imports go only to a lower level."""

import ast

from tests.support import ROOT

LEVELS = {"cpu": 1, "cuda": 1, "ops": 2, "io": 2, "detection": 3, "evaluation": 4, "cli": 6, "__main__": 7}
LEVELS |= dict.fromkeys(["compat", "training", "pipeline", "plot"], 5)
PACKAGE = ROOT / "visionops"


def imports():
    """Yield each file, its part of the package, and every name that it imports, inside functions too."""
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path, part, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path, part, alias.name) for alias in node.names)


def test_imports_go_down():
    pairs = {(part, name.split(".")[1]) for _, part, name in imports() if name.startswith("visionops.")}
    upward = {(part, other) for part, other in pairs if other != part and LEVELS.get(other, -1) >= LEVELS.get(part, 0)}
    assert upward == {("io", "ops")}  # one level, and only this way round


def test_two_modules_know_cuda():
    users = {path for path, _, name in imports() if name.startswith(("numba.cuda", "numba_cuda", "cuda."))}
    assert users == {PACKAGE / "cuda" / "runtime.py", PACKAGE / "cuda" / "devices.py"}
