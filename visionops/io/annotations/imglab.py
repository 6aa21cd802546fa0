"""The XML of dlib's imglab: one file for many images."""

from pathlib import Path
from xml.etree import ElementTree

from visionops.io.annotations import listings
from visionops.io.annotations.labels import NO_CLASS, Label, Labelled, Notes, Page, flag, number, stated_shape


def read(file: Path, images: Path | None, notes: Notes) -> Labelled:
    """Return every image that the file lists, in its order."""
    pages, place = list[Page](), ""
    try:
        for node in listings.xml_of(file, "dataset").iterfind("images/image"):
            place = f"in image {len(pages) + 1:,} ({node.get('file', 'with no name')}), "
            shape = stated_shape(node.get("height"), node.get("width"))
            pages.append(Page(listings.path_of(node.attrib["file"]), list(map(_label, node.iterfind("box"))), shape))
    except KeyError as error:
        raise ValueError(f"cannot read {file} as imglab's XML: {place}an element lacks {error}") from None
    except (ElementTree.ParseError, ValueError) as error:
        raise ValueError(f"cannot read {file} as imglab's XML: {place}{error}") from error
    return Labelled(listings.located(pages, file, images, notes), {})


def _label(node: ElementTree.Element) -> Label:
    """A box's angle is that of the object within it, so the box stays as it is."""
    left, top, width, height = (number(node.attrib[name], name) for name in ("left", "top", "width", "height"))
    box = left, top, left + width, top + height
    if flag(node.get("ignore"), "ignore"):
        return Label(NO_CLASS, box, True)
    return Label(node.findtext("label", "").strip(), box, flag(node.get("difficult"), "difficult"))
