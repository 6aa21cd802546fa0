"""The rules of the architecture page: imports go only to a lower level, and private parts stay in their folders."""

import ast
import re

from tests.helpers.support import ROOT
from visionops.support.compilation import COMPILED_FROM

PACKAGE = ROOT / "visionops"
LOWEST_FIRST = [
    ["support"],
    ["structures"],
    ["scalar"],
    ["geometry"],
    ["cpu", "cuda"],
    ["postprocess"],
    ["ops"],
    ["io"],
    ["detection"],
    ["evaluation"],
    ["compat", "pipeline", "plot", "training"],
    ["cli", "explore"],
    ["__main__"],
]
LEVELS = {part: level for level, parts in enumerate(LOWEST_FIRST) for part in parts}


def imports(root):
    """Yield each file below `root`, and every name that it imports, inside functions too."""
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path.relative_to(root), f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path.relative_to(root), alias.name) for alias in node.names)


def dependencies():
    pairs = ((path.parts[0].removesuffix(".py"), name.split(".")) for path, name in imports(PACKAGE))
    return {(part, name[1]) for part, name in pairs if name[0] == "visionops" and name[1:2] not in ([], [part])}


def test_imports_go_down():
    assert {(part, other) for part, other in dependencies() if LEVELS[other] >= LEVELS[part]} == set()


def test_the_compile_cache_covers_all_that_kernels_import():
    assert all(other in COMPILED_FROM[part] for part, other in dependencies() if part in COMPILED_FROM)


def test_only_the_runtime_imports_cuda():
    users = {path.parent for path, name in imports(PACKAGE) if name.startswith(("numba.cuda", "numba_cuda", "cuda."))}
    assert {folder.as_posix() for folder in users} == {"cuda/runtime"}


def test_private_parts_of_numba_and_torch_stay_in_their_folders():
    private = re.compile(r"numba\.core|numba\.cuda\.(core|cudadrv)|torch\._|dispatcher\._")
    users = {path.parent for path in PACKAGE.rglob("*.py") if private.search(path.read_text())}
    assert {folder.relative_to(PACKAGE).as_posix() for folder in users} == {
        "cpu/runtime",
        "cuda/runtime",
        "ops/dispatch",
    }


def test_no_test_imports_another():
    assert [name for _, name in imports(ROOT / "tests") if re.match(r"tests\.(?!helpers\.)", name)] == []
