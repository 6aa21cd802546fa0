"""Results as text, a piece at a time."""

import csv
import enum
import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from visionops.io.annotations import coco
from visionops.io.progress import printable
from visionops.pipeline.items import Result

_EDGES = ("left", "top", "right", "bottom")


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


class Layout(NamedTuple):
    """A document is the head, then the pieces of each result with a separator between any two, then the foot."""

    pieces: Callable[[Result], list[str]]
    head: str = ""
    separator: str = ""
    foot: str = ""


def layout(kind: Format, files: Sequence[Path], people: bool, coco_file: Path | None) -> Layout:
    """Return how to write the results for `files`. `people` says that they are of a built-in model."""
    if coco_file and kind is not Format.coco:
        raise ValueError(f"COCO's ids are only for the format coco, got {kind}")
    if kind is Format.table:
        return Layout(lambda result: [] if result.error else [_table(result, people)])
    if kind is Format.jsonl:
        return Layout(lambda result: [json.dumps(_record(result)) + "\n"])
    if kind is Format.csv:
        return Layout(_rows, _csv(["image", "frame", "width", "height", *_EDGES, "score", "class_id", "error"]))
    pieces = (
        _coco_pieces(files, people, coco_file) if kind is Format.coco else lambda result: [json.dumps(_record(result))]
    )
    return Layout(pieces, "[\n", ",\n", "\n]\n")


def place(result: Result) -> str:
    """Name an image or a frame for people to read."""
    return str(result.path) if result.frame is None else f"{result.path}, frame {result.frame}"


def _table(result: Result, people: bool) -> str:
    found = result.detections
    nouns = ("person", "people") if people else ("object", "objects")
    lines = [printable(f"{place(result)}: {len(found)} {nouns[len(found) != 1]}")]
    if len(found):
        lines.append("".join(f"{name:>8}" for name in (*_EDGES, "score")))
    lines += ["".join(f"{edge:8.0f}" for edge in box) + f"{score:8.2f}" for box, score, _ in found]
    return "\n".join(lines) + "\n"


def _rounded(result: Result) -> list[tuple[list[float], float, int]]:
    return [
        ([round(edge, 2) for edge in box.tolist()], round(score, 6), kind) for box, score, kind in result.detections
    ]


def _record(result: Result) -> dict[str, Any]:
    record: dict[str, Any] = {"image": str(result.path)}
    if result.frame is not None:
        record["frame"] = result.frame
    if result.error or not result.shape:
        return record | {"error": result.error}
    found = [{"box_xyxy": box, "score": score, "class_id": kind} for box, score, kind in _rounded(result)]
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
    found: list[list[Any]] = [[*box, score, kind, None] for box, score, kind in _rounded(result)]
    blank = [*[None] * 6, result.error and f"error: {result.error}"]
    return [_csv(own + rest) for rest in found or [blank]]


def _coco_pieces(files: Sequence[Path], people: bool, coco_file: Path | None) -> Callable[[Result], list[str]]:
    ids: dict[Path, Any] = {}
    category: Any = 1 if people else None  # a person, in COCO itself
    if coco_file:
        ids, categories = coco.identify(coco_file, files)
        named = [
            key for name, key in categories.items() if people and name.lower() in ("person", "people", "pedestrian")
        ]
        category = next(iter(categories.values())) if len(categories) == 1 else next(iter(named), category)
    elif all(file.stem.isdecimal() for file in files) and len({int(file.stem) for file in files}) == len(files):
        ids = {file: int(file.stem) for file in files}  # as COCO names its own

    def pieces(result: Result) -> list[str]:
        image = ids.get(result.path, str(result.path)) if result.frame is None else f"{result.path}#{result.frame}"
        return [
            json.dumps(
                {
                    "image_id": image,
                    "category_id": kind if category is None else category,
                    "bbox": [left, top, round(right - left, 2), round(bottom - top, 2)],
                    "score": score,
                }
            )
            for (left, top, right, bottom), score, kind in _rounded(result)
        ]

    return pieces
