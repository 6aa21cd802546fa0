"""Telling what a file is from its start, so that one that cannot be used is refused by name."""

import collections
import json
import re
from pathlib import Path

from visionops.io.folders import files_under

COCO, VOC, YOLO = "COCO JSON", "the Pascal VOC XML of one image", "the YOLO labels of one image"
SETTINGS, LIST = "a YOLO data set's YAML", "a list of images"
WORDS = "a list of names"
CVAT, IMGLAB, LABELME = "CVAT's own XML", "dlib's XML", "LabelMe's JSON"
HOG = "an OpenCV HOG detector"

# The first that matches names the file.
_MARKS = {
    "an archive, which must be unpacked": r"\A(PK\x03\x04|7z\ufffd|Rar!)",
    HOG: r"opencv-object-detector-hog|\bblockStride\b",
    "a cv2.ml.SVM, which lacks a HOG window's settings": r"opencv[_-]ml[_-]svm\b",
    "a cv2.ml model": r"opencv[_-]ml[_-]",
    "an OpenCV cascade classifier": r"opencv-(cascade|haar)-classifier|\bstageType\b",
    CVAT: r"<annotations[\s>](?s:.*?)<(version|meta|image|track)\b",
    "LabelMe's XML": r"<annotation>(?s:.*)<pt\b",
    VOC: r"<annotation[\s>]",
    IMGLAB: r"<dataset[\s>](?s:.*?)<images[\s>/]",
    LABELME: r'"shapes"\s*:\s*\[|"imagePath"\s*:',
    "Label Studio's own JSON": r'"(from_name|rectanglelabels|original_width|completed_by|file_upload)"\s*:',
    "Create ML's JSON": r'\A\s*\[(?s:.*)"coordinates"\s*:',
    "the VGG Image Annotator's JSON": r'"(shape_attributes|_via_settings)"\s*:',
    "Datumaro's JSON": r'"label_id"\s*:',
    "a detector's results in COCO's form": r'\A\s*\[(?s:.*)"image_id"\s*:',
    COCO: r'"(file_name|image_id)"\s*:',
    SETTINGS: r"(?m)^(names|nc|kpt_shape|train) *:",
    YOLO: r"\A(\s|#.*\n)*\d[\d.e+]*([ \t,;]+[-+.\d][-+.\de]*){4}",
    LIST: r"(?i)\A(\s|#.*\n)*+.*\.(jpe?g|png|bmp|tiff?|webp|gif|p[gp]m|avif|hei[cf]|jp2|jfif)[ \t]*([\r\n]|\Z)",
    WORDS: r"\A\s*[\w./\\-]++[ \t]*([\r\n]|\Z)",
}
_START = 1 << 18  # bytes
_TELLING = (".json", ".xml", ".txt", ".yaml", ".yml", ".zip", ".7z", ".rar")


def name_of(file: Path, *among: str) -> str | None:
    """Return what a file seems to be: any known kind, or one `among` those given."""
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        data = stream.read(_START)
    return name_in(data.decode(json.detect_encoding(data), "replace"), *among)


def name_in(text: str, *among: str) -> str | None:
    """As `name_of`, for a file's text."""
    return next((name for name in among or _MARKS if re.search(_MARKS[name], text[:_START])), None)


def contents(folder: Path) -> str:
    """Say what a folder holds, by ending."""
    groups = collections.defaultdict(list)
    for file in files_under(folder):
        groups[file.suffix.lower()].append(file)
    parts = []
    for suffix, files in sorted(groups.items(), key=lambda item: (item[0] not in _TELLING, -len(item[1])))[:8]:
        name = name_of(files[0]) if suffix in _TELLING else None
        example = f"{files[0].relative_to(folder)} is {name}" if name else f"first: {files[0].relative_to(folder)}"
        parts.append(f"{len(files):,} {suffix or 'with no ending'} ({example})")
    return f"its files are {', '.join(parts)}" if parts else "it is empty"
