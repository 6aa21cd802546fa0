"""Pascal VOC: an XML file for each image."""

from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from visionops.io.annotations import kinds, labels, pairing, sidecars
from visionops.io.annotations.labels import NO_BOX, Box, Label, Labelled, Notes, Page


def is_at(folder: Path) -> bool:
    """Whether a folder has XML files where VOC keeps them."""
    return bool(_apart(folder)) or any(map(_is_voc, folder.glob("[!.]*.[xX][mM][lL]")))


def is_under(folder: Path) -> bool:
    """Whether a folder has VOC's files at any depth."""
    return any(map(_is_voc, pairing.files_in(folder, ".xml")))


def read(folder: Path, split: str | None, images: Path | None, notes: Notes) -> Labelled:
    """Return the images that have an XML file, or those of one split."""
    return sidecars.read(_apart(folder) or pairing.files_in(folder, ".xml"), _page, folder, split, images, notes)


def _is_voc(file: Path) -> bool:
    return kinds.name_of(file, kinds.VOC) is not None


def _apart(folder: Path) -> list[Path]:
    return [file for child in pairing.children(folder, ["annotations"]) for file in pairing.files_in(child, ".xml")]


def _page(file: Path) -> Page:
    """The image is only the name that the file states."""
    try:
        root = ElementTree.fromstring(file.read_bytes().lstrip())
        if root.tag != "annotation" or root.find("object/polygon/pt") is not None:
            kind = kinds.name_of(file)
            raise ValueError(f"it is {kind}" if kind else f"its root is <{root.tag}>, not <annotation>")
        shape = labels.stated_shape(_text(root, "size/height"), _text(root, "size/width"))
        # VOC counts pixels from 1 and includes both ends. Label Studio and CVAT, known by these marks, count from 0.
        from_zero = _text(root, "owner/name") == "Label Studio" or _text(root, "source/image") == "Unknown"
        found = [_label(node, 0 if from_zero else 1) for node in root.findall("object")]
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"cannot read {file} as Pascal VOC: {error}") from error
    return Page(Path(PureWindowsPath(_text(root, "filename")).name or f"{file.stem}.jpg"), found, shape)


def _text(node: ElementTree.Element, path: str) -> str:
    return node.findtext(path, "").strip()


def _label(node: ElementTree.Element, first: int) -> Label:
    if not _text(node, "name"):
        raise ValueError("an <object> has no <name>")
    box = labels.rotated(_box(node, first), _text(node, "attributes/attribute[name='rotation']/value"))
    return Label(_text(node, "name"), box, labels.flag(_text(node, "difficult"), "<difficult>"))


def _box(node: ElementTree.Element, first: int) -> Box:
    texts = {name: _text(node, f"bndbox/{name}") for name in ("xmin", "ymin", "xmax", "ymax")}
    if not all(texts.values()):
        return NO_BOX
    left, top, right, bottom = (labels.number(text, f"<{name}>") for name, text in texts.items())
    # Some tools that count from 1 write 0 at the edge all the same.
    return left - first * (left != 0), top - first * (top != 0), right, bottom
