"""True boxes from COCO JSON, Pascal VOC and YOLO folders."""

import os
from pathlib import Path

from visionops.arguments import FilePath
from visionops.examples import Example
from visionops.io.annotations import coco, voc, yolo
from visionops.io.annotations.labels import Category, choose


def read_annotations(
    path: FilePath, *, category: Category | None = None, split: str | None = None, images: FilePath | None = None
) -> list[Example]:
    """Return an `Example` for each image of a labelled data set, with the boxes of one class.

    Crowds and difficult objects become ignore regions. Images with no object of the class are kept.

    Parameters
    ----------
    path
        A COCO JSON file, a Pascal VOC folder, or a YOLO folder or its YAML file.
    category
        The class, by name or number. It may be left out where only one class has boxes.
    split
        Such as ``"train"``, for a VOC or YOLO data set that has several.
    images
        The folder of the images, where it is not in one of the usual places.
    """
    source, folder = Path(os.path.abspath(path)), None if images is None else Path(os.path.abspath(images))
    if not source.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if folder and not folder.is_dir():
        raise NotADirectoryError(f"images must be a folder, got {images}")
    if source.is_file() and source.suffix.lower() == ".json":
        if split is not None:
            raise ValueError(f"a COCO file has no splits, got split={split!r}; name that split's own file")
        labelled = coco.read(source, folder)
    elif source.is_dir() and voc.annotation_files(source):
        labelled = voc.read(source, split, folder)
    elif source.is_dir() or source.suffix.lower() in yolo.YAML_SUFFIXES:
        labelled = yolo.read(source, split, folder)
    else:
        raise ValueError(f"{path} is not a COCO .json file, a Pascal VOC folder, or a YOLO folder or .yaml file")
    return choose(labelled, category, source)
