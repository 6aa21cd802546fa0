"""The decorators that all GPU code is compiled with.

Numba compiles the kernels, but a `StreamScope` launches them. Numba's own argument handling costs more for each launch
than most of these kernels take to run.
"""

import contextlib
import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba_cuda
from numba import cuda, from_dtype, types
from numba.core.compiler_lock import global_compiler_lock
from numba.cuda import libdevice
from numba.cuda.extending import intrinsic, register_jitable
from numba.cuda.np.numpy_support import carray

from visionops.cuda.runtime.devices import NO_MEMORY, driver
from visionops.cuda.runtime.streams import LoadedKernel, StreamScope
from visionops.structures.device_memory import Stream
from visionops.support.compilation import compile_variant, logging_compilation
from visionops.support.extras import install_hint

__all__ = ["Ptr", "carray", "cuda", "device_function", "intrinsic", "kernel", "libdevice"]

Ptr = Any  # inside a kernel: a pointer, indexed by item


@contextlib.contextmanager
def plain_memory_errors() -> Iterator[None]:
    """Numba and cuda.core each have their own exception for it, whose text holds the driver's name for it."""
    try:
        yield
    except Exception as error:
        if "CUDA_ERROR_OUT_OF_MEMORY" in str(error):
            raise MemoryError(NO_MEMORY) from error
        raise


@functools.cache
def capability(device: int) -> tuple[int, int]:
    """Return a device's compute capability."""
    with StreamScope(Stream(device, 0)):
        return cuda.get_current_device().compute_capability


def _require_compiler_for(card: tuple[int, int]) -> None:
    from numba.cuda.cudadrv import nvrtc

    if card < (oldest := min(nvrtc.get_supported_ccs())):
        raise RuntimeError(
            f"this GPU has compute capability {card[0]}.{card[1]}, but the installed CUDA libraries compile only for "
            f"{oldest[0]}.{oldest[1]} and later. CUDA 12 goes back to 5.0: in a new environment, "
            + install_hint("cuda12")
        )


def device_function(function: Callable[..., Any]) -> Any:
    """Compile a function for kernels to call. Inlining it keeps the local arrays that it is given in registers.

    It also folds constant arguments, for each of which ``cuda.jit`` would compile the function again.
    """
    return register_jitable(forceinline=True)(function)


# Each parameter fills one eight-byte slot.
_SCALARS = {
    "int32": (types.int32, "i4x"),
    "int": (types.int64, "q"),
    "bool": (types.boolean, "?7x"),
    "float32": (types.float32, "f4x"),
    "float": (types.float64, "d"),
}


class Kernel:
    """A ``@cuda.jit`` kernel, compiled on first use for each device and set of pointer dtypes.

    A parameter is annotated `Ptr` for a `Pointer`, with the scalar type that the kernel sees, or with a `NamedTuple`
    whose fields are annotated so. The last may be a tuple of int, which passes a small table without an upload; each
    length is compiled on its own.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.most_registers: int | None = None
        kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
        self.has_table = kinds[-1].__name__ == "tuple"
        kinds = kinds[: len(kinds) - self.has_table]
        self._structs = [kind if hasattr(kind, "_fields") else None for kind in kinds]
        self._has_structs = any(self._structs)
        fields = [
            field for kind in kinds for field in (kind.__annotations__.values() if kind in self._structs else [kind])
        ]
        self.scalars = [None if field is Ptr else _SCALARS[field.__name__] for field in fields]
        self._pointers = [index for index, scalar in enumerate(self.scalars) if scalar is None]
        self._loaded: dict[tuple[Any, ...], LoadedKernel] = {}

    def grouped(self, slots: Sequence[Any], make: Callable[[Sequence[Any], Any], Any]) -> list[Any]:
        """Return the parameters, given a value for each slot. ``make(values, cls)`` builds those of several slots."""
        rest = iter(slots)
        own = [make([next(rest) for _ in kind._fields], kind) if kind else next(rest) for kind in self._structs]
        return [*own, make(list(rest), None)] if self.has_table else own

    def signature(self, slots: Sequence[Any]) -> tuple[Any, ...]:
        """Return the Numba types that a launch with these values is compiled for."""
        pairs = zip(slots, self.scalars, strict=False)
        kinds = [scalar[0] if scalar else types.CPointer(from_dtype(value.dtype)) for value, scalar in pairs]
        return tuple(self.grouped(kinds + [types.int64] * (len(slots) - len(kinds)), types.BaseTuple.from_types))

    def launch(self, scope: StreamScope, grid: tuple[int, int], threads: int, *args: Any) -> None:
        """Queue ``grid[0]`` by ``grid[1]`` blocks of `threads` threads. With none, the kernel is only compiled."""
        slots = [*args[:-1], *args[-1]] if self.has_table else args
        if self._has_structs:
            pairs = itertools.zip_longest(slots, self._structs)
            slots = [value for arg, kind in pairs for value in (arg if kind else (arg,))]
        values, key = list(slots), [scope.stream.device, len(slots)]
        for index in self._pointers:
            values[index], dtype = slots[index]
            key.append(dtype)
        loaded = self._loaded.get(tuple(key)) or self._load(tuple(key), slots)
        if grid[0]:
            scope.queue(loaded, grid, threads, values)

    def _load(self, key: tuple[Any, ...], slots: Sequence[Any]) -> LoadedKernel:
        with global_compiler_lock, plain_memory_errors():
            if key not in self._loaded:
                handle, owner = self._compile(key, slots)
                layout = "".join(scalar[1] if scalar else "Q" for scalar in self.scalars)
                layout += "q" * (len(slots) - len(self.scalars))
                self._loaded[key] = LoadedKernel(handle, struct.Struct("<" + layout), self._pointers, owner)
        return self._loaded[key]

    def _compile(self, key: tuple[Any, ...], slots: Sequence[Any]) -> tuple[Any, Any]:
        from numba.cuda.core import event  # the simulator has none

        _require_compiler_for(capability(key[0]))
        signature, target = self.signature(slots), (capability(key[0]), numba_cuda.__version__)
        jit = functools.partial(cuda.jit, max_registers=self.most_registers)
        with logging_compilation(event, "numba-cuda:run_pass", self.function):
            dispatcher = compile_variant(self.function, signature, jit, target)
        function = dispatcher.overloads[signature].library.get_cufunc()
        return driver.CUfunction(int(function.handle)), function


kernel = Kernel


def blocks_for(items: int, per_block: int) -> int:
    """Return the thread blocks that cover `items`."""
    return -(-items // per_block)
