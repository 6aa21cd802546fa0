"""Write docs/api.md from the docstrings of the public names."""

import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import visionops as vo

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = {"plot": vo.plot, "explore": vo.explore}


class _Shown(str):
    def __repr__(self) -> str:
        return str(self)


PROPERTY = property | functools.cached_property


def _signature(item: Any) -> str:
    """Types are in the docstrings, in words."""
    parameters = []
    for own in inspect.signature(item).parameters.values():
        text = re.sub(r"^HogSpec\(.*|^<factory>", "HogSpec()" if own.name == "spec" else "...", repr(own.default))
        default = own.empty if own.default is own.empty else _Shown(text.replace("Ellipsis", "..."))
        parameters += [] if own.name == "self" else [own.replace(annotation=own.empty, default=default)]
    return str(inspect.Signature(parameters))


def _described(section: str) -> list[tuple[str, str]]:
    """Return each name, with the indented text under it as one line."""
    entries = re.findall(r"^(\S.*)\n((?:    .*\n?)+)", section, re.MULTILINE)
    return [(name, " ".join(text.split())) for name, text in entries]


def _markdown(docstring: str) -> str:
    summary, *sections = re.split(r"\n\n(\w+)\n-{3,}\n", docstring.replace("``", "`"))
    parts = [summary]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body}\n```")
        elif title in ("Parameters", "Attributes"):
            rows = (f"| `{name}` | {text} |" for name, text in _described(body))
            parts.append("\n".join([f"| {title[:-1]} | Meaning |", "| --- | --- |", *rows]))
        elif title == "Raises":
            parts += [f"Raises `{name}` {text[0].lower()}{text[1:]}" for name, text in _described(body)]
        else:
            parts.append(f"{title}: {body[0].lower()}{body[1:]}")
    return "\n\n".join(parts)


def _entries(name: str, item: Any, level: int) -> Iterator[str]:
    call = "" if isinstance(item, PROPERTY) else textwrap.fill(name + _signature(item), 100, subsequent_indent="    ")
    yield "\n\n".join(
        filter(
            None, [f"{'#' * level} `{name}`", call and f"```text\n{call}\n```", _markdown(inspect.getdoc(item) or "")]
        )
    )
    for member, value in vars(item).items() if inspect.isclass(item) else ():
        if not member.startswith("_") and isinstance(value, PROPERTY | classmethod | type(_entries)):
            yield from _entries(f"{name}.{member}", getattr(item, member), level + 1)


def page() -> str:
    names = {name: getattr(vo, name) for name in vo.__all__ if name not in MODULES}
    names |= {f"{prefix}.{name}": getattr(own, name) for prefix, own in MODULES.items() for name in own.__all__}
    head = (
        "# API reference\n\nEvery name is in `visionops`. `python scripts/api_reference.py` writes this page from the "
        "docstrings. The drop-ins\nhave their own pages: [OpenCV](opencv.md), [scikit-image](skimage.md), and "
        "[scikit-learn and PyTorch](frameworks.md)."
    )
    return "\n\n".join([head, *(entry for name, item in names.items() for entry in _entries(name, item, 2))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
