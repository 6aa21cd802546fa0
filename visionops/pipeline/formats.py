"""Results as text, a piece at a time."""

import csv
import enum
import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from visionops.detection.builtin import finds_people
from visionops.io.progress import printable
from visionops.pipeline.coco_ids import Ids
from visionops.pipeline.items import Result
from visionops.structures.detections import EDGES
from visionops.structures.heads import AnyModel, classes_of

_FORMULA_MARKS = ("=", "+", "-", "@")


class Format(enum.StrEnum):
    table = "table"
    jsonl = "jsonl"
    json = "json"
    csv = "csv"
    coco = "coco"

    @classmethod
    def of(cls, path: Path) -> "Format":
        """Return the format that a file's name asks for."""
        known = {".txt": cls.table, ".jsonl": cls.jsonl, ".ndjson": cls.jsonl, ".json": cls.json, ".csv": cls.csv}
        if path.suffix.lower() not in known:
            raise ValueError(f"{path} must end in one of {', '.join(known)}, or else a format must be chosen")
        return known[path.suffix.lower()]


class Syntax(NamedTuple):
    """A document is the head, then the pieces of each result with a separator between any two, then the foot."""

    pieces: Callable[[Result], list[str]]
    head: str = ""
    separator: str = ""
    foot: str = ""


def syntax(kind: Format, models: Sequence[AnyModel], ids: Ids | None = None) -> Syntax:
    """Return how to write what `models` find. `ids` are for the format coco."""
    if kind is Format.table:
        people, known = all(map(finds_people, models)), classes_of(tuple(models))
        columns = len(known.every) > 1, bool(known.names) and not people
        return Syntax(lambda result: [] if result.error else [_table(result, people, *columns)])
    if kind is Format.jsonl:
        return Syntax(lambda result: [json.dumps(_record(result)) + "\n"])
    if kind is Format.csv:
        return Syntax(
            _rows,
            _csv(["image", "frame", "width", "height", *EDGES, "score", "class_id", "error", "time", "class_name"]),
        )
    return Syntax(
        lambda result: list(map(json.dumps, _coco_results(result, ids) if ids else [_record(result)])),
        "[\n",
        ",\n",
        "\n]\n",
    )


def place(result: Result) -> str:
    """Name an image or a frame for people to read."""
    return str(result.path) if result.frame is None else f"{result.path}, frame {result.frame}"


def _table(result: Result, people: bool, ids: bool, names: bool) -> str:
    found = result.detections
    nouns = ("person", "people") if people else ("object", "objects")
    lines = [printable(f"{place(result)}: {len(found)} {nouns[len(found) != 1]}")]
    if len(found):
        lines.append("".join(f"{name:>8}" for name in (*EDGES, "score", *["class"] * ids)) + "  name" * names)
    for box, score, kind in found:
        label = f"{kind:8}" * ids + printable(f"  {found.names.get(kind, '')}".rstrip()) * names
        lines.append("".join(f"{edge:8.0f}" for edge in box) + f"{score:8.2f}" + label)
    return "\n".join(lines) + "\n"


def _rounded(result: Result) -> list[tuple[list[float], float, int]]:
    return [
        ([round(edge, 2) for edge in box.tolist()], round(score, 6), kind) for box, score, kind in result.detections
    ]


def _record(result: Result) -> dict[str, Any]:
    record: dict[str, Any] = {"image": str(result.path)}
    if result.frame is not None:
        record["frame"] = result.frame
    if result.time is not None:
        record["time"] = result.time
    if result.error or not result.shape:
        return record | {"error": result.error}
    names = result.detections.names
    found = [
        {"box_xyxy": box, "score": score, "class_id": kind, "class_name": names.get(kind)}
        for box, score, kind in _rounded(result)
    ]
    return record | {"width": result.shape[1], "height": result.shape[0], "detections": found}


def _csv(row: list[Any]) -> str:
    # With all text quoted, a spreadsheet that splits on semicolons finds no new cell inside a name.
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerow(row)
    return line.getvalue()


def _rows(result: Result) -> list[str]:
    """An image with nothing in it has a row too."""
    name = str(result.path)
    # A spreadsheet would read these as a formula, a number or a date. With ./ in front they still name the file.
    if not (result.path.is_absolute() or ((name[0].isalnum() or name[0] == ".") and result.path.suffix[1:2].isalpha())):
        name = f"./{name}"
    own = [name, result.frame, *(result.shape or (None, None))[::-1]]
    names = result.detections.names
    found = [[*box, score, kind, None, result.time, _as_text(names.get(kind))] for box, score, kind in _rounded(result)]
    blank = [*[None] * 6, result.error and f"error: {result.error}", result.time, None]
    return [_csv([*own, *rest]) for rest in found or [blank]]


def _as_text(name: str | None) -> str | None:
    """After an apostrophe, a spreadsheet runs no formula."""
    return f"'{name}" if name and name.lstrip().startswith(_FORMULA_MARKS) else name


def _coco_results(result: Result, ids: Ids) -> list[dict[str, Any]]:
    path = result.path
    image = (
        ids.images.get(path, str(path)) if isinstance(path, Path) and result.frame is None else f"{path}#{result.frame}"
    )
    return [
        {
            "image_id": image,
            "category_id": ids.categories[kind],
            "bbox": [left, top, round(right - left, 2), round(bottom - top, 2)],
            "score": score,
        }
        for (left, top, right, bottom), score, kind in _rounded(result)
    ]
