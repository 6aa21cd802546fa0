"""visionops' own model file: a NumPy ``.npz`` of float arrays and a JSON header, which holds no code."""

import dataclasses
import io
import json
import lzma
import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from visionops.io.destinations import replacing
from visionops.structures.heads import AnyModel
from visionops.structures.model import Model
from visionops.structures.network import MAX_LAYERS, Layer, Network
from visionops.structures.network_model import NetworkModel
from visionops.structures.second_stage import SecondStage
from visionops.structures.spec import HogSpec
from visionops.support import arguments

VERSION = 3
MAX_BYTES = 1 << 28  # unpacked
_FORMAT = "visionops-model"
_SHARED_KEYS = ("class_id", "class_names", "name", "threshold", "min_height", "max_height")
_WINDOW_KEYS = ("bias", "object_box", *_SHARED_KEYS)
_NETWORK_KEYS = (*_SHARED_KEYS, "downscale", "object_sizes", "overlap")
_LAYER_KEYS = Layer._fields[2:]
_STAGE_KEYS = (
    "crop_shape",
    "object_height",
    "min_margin",
    "overlap",
    "second_look",
    "mirror",
    "size_penalty",
    "calibration",
)
_DAMAGE = (
    EOFError,
    NotImplementedError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    lzma.LZMAError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def write(path: Path, model: AnyModel) -> None:
    """The file is replaced only once it is complete. One model always gives the same bytes."""
    header: dict[str, Any] = {"format": _FORMAT, "version": VERSION}
    arrays: dict[str, Any] = {}
    if isinstance(model, NetworkModel):
        header |= {"head": "network", **_fields(model, _NETWORK_KEYS), "layers": _layers(model.network, arrays)}
    else:
        stage, arrays["weights"] = model.second_stage, model.weights
        header |= {"head": "window", **_fields(model, _WINDOW_KEYS), "spec": dataclasses.asdict(model.spec)}
        header["second_stage"] = stage and {**_fields(stage, _STAGE_KEYS), "layers": _layers(stage.network, arrays)}
    members = {"header.json": json.dumps(header, indent=1).encode()}
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), array)
        members[f"{name}.npy"] = buffer.getvalue()
    _require_size(list(map(len, members.values())))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)


def _fields(owner: object, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(owner, key) for key in keys}


def _layers(network: Network, arrays: dict[str, Any]) -> list[dict[str, Any]]:
    """Add a network's arrays to `arrays`, and return the rest of its layers."""
    for index, layer in enumerate(network.layers):
        with np.errstate(over="ignore"):
            half = layer.weights.astype("<f2")
        arrays[f"weights{index}"] = half if np.array_equal(half, layer.weights) else layer.weights
        arrays[f"bias{index}"] = layer.bias
    return [_fields(layer, _LAYER_KEYS) for layer in network.layers]


def read(path: Path) -> AnyModel:
    """Every member's checksum is verified, so damage cannot pass for another model."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _require_size([member.file_size for member in archive.infolist()])
                header = json.loads(archive.read("header.json"))
                if header["format"] != _FORMAT:
                    raise ValueError(f"its format is {header['format']!r:.40}")
                if (version := header["version"]) in range(1, VERSION + 1):
                    for upgrade in (_from_version_1, _from_version_2)[version - 1 :]:
                        header = upgrade(header)
                    return _model(header, archive)
        except KeyError as error:
            raise ValueError(f"{path} is damaged, or is not a visionops model: missing {error}") from error
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is not a visionops model: {error}") from error
    raise ValueError(
        f"a newer visionops wrote {path}, in format {version!r:.20}; this one reads up to {VERSION}. Upgrade visionops"
    )


def _require_size(sizes: list[int]) -> None:
    if sum(sizes) > MAX_BYTES or len(sizes) > 2 * MAX_LAYERS + 2:
        raise ValueError(f"a model file may hold {MAX_BYTES:,} bytes and {MAX_LAYERS} layers, got {sum(sizes):,} bytes")


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """It has only windows, and a second stage's layers are a chain with ReLU between them."""
    if (stage := header["second_stage"]) is not None:
        chain, last = {"source": None, "skip": None, "enlarge": False}, len(stage["layers"]) - 1
        stage = stage | {"layers": [own | chain | {"relu": i < last} for i, own in enumerate(stage["layers"])]}
    return header | {"head": "window", "second_stage": stage}


def _from_version_2(header: dict[str, Any]) -> dict[str, Any]:
    """It has no class names, and knows only the smallest object."""
    return header | {"class_names": (), "max_height": None, "downscale": 1.0}


def _model(header: dict[str, Any], archive: zipfile.ZipFile) -> AnyModel:
    if arguments.choice(header["head"], "its head", ("network", "window")) == "network":
        return NetworkModel(_network(header["layers"], archive), **{key: header[key] for key in _NETWORK_KEYS})
    stage = None
    if (own := header["second_stage"]) is not None:
        stage = SecondStage(_network(own["layers"], archive), **{key: own[key] for key in _STAGE_KEYS})
    spec = HogSpec(**{field.name: header["spec"][field.name] for field in dataclasses.fields(HogSpec)})
    return Model(
        _array(archive, "weights"), spec=spec, second_stage=stage, **{key: header[key] for key in _WINDOW_KEYS}
    )


def _network(layers: list[dict[str, Any]], archive: zipfile.ZipFile) -> Network:
    return Network(
        tuple(
            Layer(_array(archive, f"weights{i}"), _array(archive, f"bias{i}"), *(own[key] for key in _LAYER_KEYS))
            for i, own in enumerate(layers)
        )
    )


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    """``np.load`` would allocate whatever size the member claims."""
    stream = io.BytesIO(archive.read(f"{name}.npy"))
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    data = stream.read()
    if dtype not in ("<f2", "<f4") or len(data) != dtype.itemsize * math.prod(shape):
        raise ValueError(
            f"{name} must hold float32 or float16 for its shape {shape}, got {len(data):,} bytes of {dtype}"
        )
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
