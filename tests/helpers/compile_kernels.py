"""Compile every CUDA kernel to PTX, for the signatures that public calls really launch. It needs no GPU.

Run as ``python -m tests.helpers.compile_kernels FOLDER``, with the simulator off.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numba import cuda
from numba.cuda import dispatcher

import visionops as vo
from tests.helpers import simulator
from visionops.compat.opencv import HOGDescriptor
from visionops.geometry.scan_plan import sources
from visionops.ops.dispatch.arrays import cuda_module, operand


def launches(capability):
    """Return the most threads in a block for each kernel and signature."""
    # Typing a device function asks for the current device.
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
    launched = {}

    def record(kernel, grid, threads, slots):
        key = kernel, kernel.signature(slots)
        launched[key] = max(launched.get(key, 0), threads)

    simulator.CAPABILITY = capability
    simulator.replace_driver(record)
    model, stage = vo.load_model("opencv-people"), vo.load_model("people-inria").second_stage
    for dtype in ("uint8", "uint16", "float16", "float32", "float64"):
        planes = simulator.Array((3, 128, 64), dtype)
        vo.resize(planes, (5, 5), channel_axis=0)
        vo.hog_blocks(planes, vo.HogSpec(bins=5), channel_axis=0)
        vo.score_windows(vo.hog_blocks(planes, channel_axis=0), model)
        vo.Detector([model, vo.load_model("people")], min_height=400).detect(simulator.Array((600, 300, 3), dtype))
    for dtype in ("uint8", "float32"):
        pixels = operand(simulator.Array((1, 128, 64, 3), dtype), "images").view
        cuda_module("backend").crop_outputs(
            pixels, sources(((128, 64),)), np.ones((1, 6), np.int64), stage.crop_shape, stage.network
        )
    vo.nms((simulator.Array((3, 4), "float32"), simulator.Array((3,), "float32")))
    vo.resize(simulator.Array((1, 5000), "uint8"), (1, 1))
    for dtype in ("bool", "int16", "float16", "float32", "float64"):
        array = simulator.Array((2, 3), dtype)
        vo.minmax(array, batch_dims=0)
        vo.pad(array, 1)
        vo.pad(simulator.Array((4000, 3), dtype), 1)
        vo.const(1, like=array)
        vo.minmax(simulator.Array((2, 300), dtype), batch_dims=0)
        vo.const(array, dtype="float16")
        vo.const(array, (2, 2, 3))
    cuda_module("const").all_whole(operand(array, "array").view)
    for dtype in ("float16", "float32", "float64"):
        for length, inner in (
            (10, 1),
            (21, 64),
            (40, 1),
            (1000, 1),
            (8000, 1),
            (16000, 1),
            (32000, 1),
            (10**5, 1),
            (1000, 2),
        ):
            vo.softmax(simulator.Array((length, inner), dtype), 0)
    for dtype in ("uint8", "float32", "float64"):
        vo.hog(simulator.Array((24, 24), dtype), vo.HogSpec.from_skimage())
        vo.maskfeat_hog(simulator.Array((24, 24), dtype))
        vo.fhog(simulator.Array((24, 24), dtype))
    HOGDescriptor().computeGradient(simulator.Array((5, 5), "uint8"))
    return launched


def main(folder):
    for number, (kernel, signature) in enumerate(launches(simulator.CAPABILITY)):
        function = kernel.function
        ptx, _ = cuda.compile_ptx(function, signature, cc=simulator.CAPABILITY)
        name = f"{function.__module__.removeprefix('visionops.cuda.')}.{function.__name__}"
        fields = [field for kind in signature for field in getattr(kind, "types", [kind])]
        dtypes = "_".join(str(kind.dtype)[:14] for kind in fields if hasattr(kind, "dtype"))
        Path(folder, f"{name}-{dtypes}-{number}.ptx").write_text(ptx)


if __name__ == "__main__":
    main(sys.argv[1])
