"""The image and category ids that COCO results carry."""

import json
import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from visionops.detection.builtin import finds_people
from visionops.io.annotations.labels import text_of
from visionops.structures.classes import folded
from visionops.structures.heads import AnyModel, class_ids, classes_of

_PERSON = 1  # in COCO itself
_PEOPLE_NAMES = ("person", "persons", "people", "pedestrian", "pedestrians")


class Ids(NamedTuple):
    """An image that has no id goes by its path."""

    images: dict[Path, Any]
    categories: dict[int, Any]  # by `class_id`


class _Category(NamedTuple):
    id: Any
    name: str
    is_used: bool  # by an annotation


def coco_ids(files: Sequence[Path], models: Sequence[AnyModel], source: Path | None, category: str | None) -> Ids:
    """Return the ids that the annotation file `source` gives, or else those that COCO itself would."""
    classes = classes_of(tuple(models))
    owners = {kind: model for model in models for kind in classes.ids[model].tolist()}
    own = {kind: _PERSON if finds_people(model) else kind for kind, model in owners.items()}
    if source is None:
        if len(set(own.values())) < len(own):  # another class has COCO's id for people
            own = {kind: kind for kind in own}
        if category is not None:
            raise ValueError("--category picks a category of the file that --coco-ids names, so it needs that too")
        numbers = {file: int(file.stem) for file in files if file.stem.isdecimal()}
        return Ids(numbers if len(set(numbers.values())) == len(files) else {}, own)
    try:
        data = json.loads(text_of(source))
        known = {PureWindowsPath(entry["file_name"]).parts: entry["id"] for entry in data["images"]}
        used = {str(entry["category_id"]) for entry in data.get("annotations", [])}
        categories = [
            _Category(entry["id"], str(entry["name"]), str(entry["id"]) in used) for entry in data.get("categories", [])
        ]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read the ids in {source}: {error!r}") from error
    if category is not None and len(own) > 1:
        raise ValueError("--category names one category, but the models are of several classes")
    if categories or category is not None:
        own = {
            kind: _category_of(model, kind, classes.names.get(kind), categories, category, len(own) == 1, source)
            for kind, model in owners.items()
        }
    return Ids(_image_ids(files, known, source), own)


def _category_of(
    model: AnyModel,
    kind: int,
    class_name: str | None,
    categories: list[_Category],
    asked: str | None,
    alone: bool,
    source: Path,
) -> Any:
    """Roboflow adds an unused root category, named after the project, so those in use come first."""
    in_use = [own for own in categories if own.is_used] or categories

    def named(name: str, among: list[_Category]) -> list[_Category]:
        return [own for own in among if folded(own.name) == folded(name)]

    def numbered(number: object) -> list[_Category]:
        return [own for own in categories if str(own.id) == str(number)]

    own_names = [*filter(None, [class_name]), *[model.name] * (len(class_ids(model)) == 1)]
    names = [asked] if asked is not None else _PEOPLE_NAMES if finds_people(model) else own_names
    choices = [named(name, in_use) for name in names]
    if asked is not None:
        choices += [named(asked, categories), numbered(asked)]
    elif not finds_people(model):
        # Only an id that was chosen for the model says anything about another file's categories.
        is_chosen = kind != 0 and kind in class_ids(model) and not (class_name and len(class_ids(model)) > 1)
        choices += [in_use if alone and len(in_use) == 1 else [], named(class_name, categories) if class_name else []]
        choices += [numbered(kind) if is_chosen else []]
    best = next(filter(None, choices), [])
    if len(best) != 1:
        listing = ", ".join(f"{own.id} {own.name}" for own in categories[:100]) or "none"
        problem = f"which category does {model.name} find? Pass --category"
        if asked is not None or (class_name and not alone):
            problem = f"{class_name if asked is None else asked!r} is not one"
        raise ValueError(f"{source} has the categories {listing}; {problem}")
    return best[0].id


def _image_ids(files: Sequence[Path], known: dict[tuple[str, ...], Any], source: Path) -> dict[Path, Any]:
    """A file is known by the longest ending of its path."""
    found: dict[Any, Path] = {}
    for file in files:
        parts = Path(os.path.abspath(file)).parts
        key = next((known[parts[start:]] for start in range(len(parts)) if parts[start:] in known), None)
        if key is None:
            raise ValueError(f"{source} does not list {file}")
        if found.setdefault(key, file) != file:
            raise ValueError(f"{found[key]} and {file} would both get the id {key} from {source}")
    return {file: key for key, file in found.items()}
