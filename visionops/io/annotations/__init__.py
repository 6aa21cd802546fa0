"""True boxes from the files of COCO, Pascal VOC, YOLO, CVAT, LabelMe and imglab."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from visionops.io.annotations import coco, cvat, imglab, kinds, labelme, listings, splits, voc, yolo
from visionops.io.annotations.labels import Category, Labelled, Notes, choose
from visionops.structures.examples import Example
from visionops.support.arguments import FilePath


def read_annotations(
    path: FilePath,
    *,
    category: Category | Sequence[Category] | None = None,
    split: str | None = None,
    images: FilePath | None = None,
) -> list[Example]:
    """Return an `Example` for each image of a labelled data set, with its boxes and their class names.

    Crowds and difficult objects become ignore regions. Images with no object are kept. What is left out,
    such as labels with no image and repeated boxes, is counted in a warning.

    Parameters
    ----------
    path
        A data set's folder, a COCO JSON file, the XML file of CVAT or imglab, or YOLO's YAML file or list of images.
    category
        The class to keep, by name or number, or a list of them. None means all.
    split
        Such as ``"train"``, for a data set that has several.
    images
        The folder of the images, where it is not in one of the usual places.
    """
    source, folder = Path(os.path.abspath(path)), None if images is None else Path(os.path.abspath(images))
    if not source.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if folder and not folder.is_dir():
        raise NotADirectoryError(f"images must be a folder, got {images}")
    if not isinstance(split, str | None):
        raise TypeError(f"split must be a name, got {split!r}")
    notes = Notes()
    examples = choose(_read(source, split, folder, notes), category, source, notes)
    for line in notes.lines():
        warnings.warn(line, stacklevel=2)
    return examples


def _read(source: Path, split: str | None, images: Path | None, notes: Notes) -> Labelled:
    if source.is_dir():
        return _read_folder(source, split, images, notes)
    suffix = source.suffix.lower()
    kind = kinds.name_of(source)
    if kind == kinds.CVAT:
        return cvat.read(source, split, images, notes)
    if kind == kinds.LABELME:
        raise ValueError(f"{source} is {kind} for one image; name its folder")
    if suffix == ".json" or kind == kinds.IMGLAB:
        if split is not None:
            title = "a COCO" if suffix == ".json" else "an imglab"
            raise ValueError(f"{title} file has no splits, got split={split!r}; name that split's own file")
        return (coco if suffix == ".json" else imglab).read(source, images, notes)
    if yolo.is_index(source):
        return yolo.read(source, split, images, notes)
    raise ValueError(
        f"{source} is {kind or 'no data set'}. Name a data set's folder, a COCO .json file, the .xml file of CVAT or "
        "imglab, or YOLO's .yaml file or list of images"
    )


def _read_folder(folder: Path, split: str | None, images: Path | None, notes: Notes) -> Labelled:
    """Where a folder holds two formats, one is usually a conversion of the other."""
    has_voc = voc.is_under(folder)
    if has_voc and voc.is_at(folder):
        return voc.read(folder, split, images, notes)
    if yolo.is_under(folder):
        return yolo.read(folder, split, images, notes)
    if has_voc:
        return voc.read(folder, split, images, notes)
    if files := listings.files_under(folder, ".json", kinds.COCO):
        return coco.read(listings.file_of(files, folder, split, "COCO"), images, notes)
    if files := listings.files_under(folder, ".xml", kinds.CVAT):
        if len(files) == 1 and not splits.folders(folder, files, [], split):  # its subsets are the splits
            return cvat.read(files[0], split, images, notes)
        return cvat.read(listings.file_of(files, folder, split, "CVAT"), None, images, notes)
    if files := listings.files_under(folder, ".xml", kinds.IMGLAB):
        return imglab.read(listings.file_of(files, folder, split, "imglab"), images, notes)
    if labelme.is_under(folder):
        return labelme.read(folder, split, images, notes)
    # Each says what it found in place of labels.
    return (voc if voc.is_at(folder) else yolo).read(folder, split, images, notes)
