"""OpenCV's XML, YAML and JSON files of a HOG detector, through ``cv2.FileStorage``."""

import gzip
import re
import zlib
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from visionops.io.annotations import kinds
from visionops.io.destinations import replacing
from visionops.structures.model import Model
from visionops.structures.opencv_settings import Settings
from visionops.support.arguments import FilePath

FORMATS = (".xml", ".yml", ".yaml", ".json")
MAX_CHARACTERS, MAX_MARKS = 2**28, 4000
_TYPE = "opencv-object-detector-hog"
# OpenCV skips this key, under which a Model keeps what OpenCV has no place for.
_EXTRAS, _EXTRAS_VERSION = "visionops", 1
_NUMBERS = ("class_id", "threshold", "min_height", "max_height", "object_box")


def opencv() -> Any:
    """Import OpenCV, or say how to install it."""
    try:
        import cv2
    except ImportError as error:
        raise ImportError("OpenCV's model files need OpenCV 4 or 5: pip install opencv-python-headless") from error
    return cv2


def is_named(path: FilePath) -> bool:
    """Whether a file's name marks it as OpenCV's."""
    return Path(path).name.lower().removesuffix(".gz").endswith(FORMATS)


def read(path: FilePath, name: str = "") -> tuple[Settings, Any, dict[str, Any]]:
    """Return the settings, the detector's vector (which may be empty) and the options for a `Model`.

    `name` picks an entry; the default is the first.
    """
    cv2, file, text = opencv(), Path(path), ""
    try:
        # OpenCV itself stumbles over a byte-order mark.
        with (gzip.open if file.suffix.lower() == ".gz" else open)(file, "rt", encoding="utf-8-sig") as stream:
            text = stream.read(MAX_CHARACTERS + 1)
        storage = _parsed(text)
        node = storage.getNode(name) if name else storage.getFirstTopLevelNode()
        if not node.isMap():
            raise ValueError(f"it has no entry named {name!r}" if name else "it has no entry")
        fields = _plain(node)
        fields.setdefault("signedGradient", 0)  # older files lack it
        missing = [key for key in Settings._fields if key not in fields]
        if missing:
            raise ValueError(f"it lacks {', '.join(missing)}, so it is cut short or is no HOG detector")
        # YAML has no closing mark, and half a number is still a number.
        if not text.startswith(("<", "{")) and not text.endswith(("\n", "]")):
            raise ValueError("it is cut short within its last line; if it is whole, end that line")
        settings = Settings(*(fields[key] for key in Settings._fields)).checked()
        options = {"name": node.name(), **_read_extras(fields.get(_EXTRAS))}
        vector = fields.get("SVMDetector") or []
        settings.model(vector, **options)
    except (cv2.error, EOFError, gzip.BadGzipFile, zlib.error, RecursionError, TypeError, ValueError) as error:
        kind = kinds.name_in(text)
        reason = _reason(error) if kind in (None, kinds.HOG) else f"it is {kind}"
        raise ValueError(f"cannot read a HOG detector from {file}: {reason}") from error
    return settings, vector, options


def _reason(error: Exception) -> str:
    """OpenCV's parser gives the line in brackets and then the reason, after the text or the file's name."""
    found = re.search(r"\((\d+)\): ([^\n]*?)'?\s*\Z", str(error))
    return f"on line {found[1]}, {found[2]}" if found else str(error).strip()


def _parsed(text: str) -> Any:
    # OpenCV overflows its stack on deep nesting.
    if len(text) > MAX_CHARACTERS or sum(map(text.count, ("<", "[", "{", ":", "- "))) > MAX_MARKS:
        raise ValueError(f"it is past the limits of {MAX_CHARACTERS:,} characters and {MAX_MARKS:,} tags and keys")
    if not text.strip() or "\0" in text:
        raise ValueError("it is empty, or has zero bytes in place of text")
    if text.startswith("<") and "</opencv_storage>" not in text:  # OpenCV 4.10 crashes on some of these
        raise ValueError("it has no </opencv_storage>, so it is cut short or is no HOG detector")
    cv2 = opencv()
    storage = cv2.FileStorage()  # given the text, the constructor would hide the parser's error
    storage.open(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    return storage


def _plain(node: Any) -> Any:
    if node.isMap():
        return {key: _plain(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
    if node.isSeq():
        return [_plain(node.at(index)) for index in range(node.size())]
    return int(node.real()) if node.isInt() else node.real() if node.isReal() else node.string()


def _read_extras(extras: Any) -> dict[str, Any]:
    if extras is None:
        return {}
    extras = extras if isinstance(extras, dict) else {}
    if extras.get("version") not in (None, "", _EXTRAS_VERSION):
        raise ValueError(f"a newer visionops wrote it, in format {extras['version']}; upgrade visionops")
    if missing := [key for key in ("version", "name", "class_id", "threshold") if key not in extras]:
        raise ValueError(f"it is cut short or damaged: its {_EXTRAS} map lacks {', '.join(missing)}")
    options = {key: extras[key] for key in _NUMBERS if key in extras}
    class_names = [_unquoted(extras["class_name"])] if "class_name" in extras else []
    return {**options, "name": _unquoted(extras["name"]), "class_names": class_names}


def _quoted(name: str) -> str:
    """Quoted, and after a letter, a name is plain text in every format."""
    return "_" + quote(name, safe="", errors="surrogatepass")


def _unquoted(value: Any) -> str:
    return unquote(str(value)[1:], errors="surrogatepass")


def write(path: FilePath, settings: Settings, vector: Any, name: str = "", model: Model | None = None) -> None:
    """Write one entry, in the format that the extension names. The file is replaced only once it is complete."""
    cv2, file = opencv(), Path(path)
    packed = file.suffix.lower() == ".gz"
    plain = file.with_suffix("") if packed else file
    if plain.suffix.lower() not in FORMATS:
        raise ValueError(f"the file's name must end in one of {', '.join(FORMATS)}, or that and .gz; got {file.name}")
    if name and not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
        raise ValueError(f"objname must be letters, digits, '_' and '-', and start with a letter or '_'; got {name!r}")
    fields = settings._replace(winSigma=settings.spec().effective_sigma)._asdict()
    if len(vector):
        fields["SVMDetector"] = np.asarray(vector).tolist()
    if model:
        names = dict(zip(("name", "class_name"), map(_quoted, (model.name, *model.class_names)), strict=False))
        numbers = {key: value for key in _NUMBERS if (value := getattr(model, key)) is not None}
        fields[_EXTRAS] = {"version": _EXTRAS_VERSION, **names, **numbers}
    # YAML that is cut between two keys is still valid, so the last is one that no reader can do without.
    fields["winSize"] = fields.pop("winSize")

    storage = cv2.FileStorage(plain.suffix.lower(), cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)

    def put(key: str, value: Any, kind: str = "") -> None:
        if not isinstance(value, dict | list | tuple):
            storage.write(key, int(value) if isinstance(value, bool) else value)
            return
        is_map = isinstance(value, dict)
        storage.startWriteStruct(key, cv2.FileNode_MAP if is_map else cv2.FileNode_SEQ | cv2.FileNode_FLOW, kind)
        for inner, item in value.items() if isinstance(value, dict) else (("", item) for item in value):
            put(inner, item)
        storage.endWriteStruct()

    put(name or re.sub(r"^(?![A-Za-z_])|[^\w-]", "_", plain.stem, flags=re.ASCII), fields, _TYPE)
    # OpenCV writes large whole floats with no point, and would read them back as 32-bit integers.
    text = re.sub(r"(?<=[\s>\[])-?\d{10,}(?=[\s,<\]])", _with_point, storage.releaseAndGetString()).encode()
    with replacing(file) as output:
        output.write(gzip.compress(text) if packed else text)


def _with_point(number: re.Match[str]) -> str:
    return number[0] if -(2**31) <= int(number[0]) < 2**31 else f"{number[0]}.0"
