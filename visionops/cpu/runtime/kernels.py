"""The decorators that all CPU code is compiled with."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

from visionops.cpu.runtime import threads
from visionops.cpu.runtime.inlining import INNER, OUTERMOST
from visionops.support.compilation import compile_variant, logging_compilation

# A kernel's annotations fix its array types, so read-only and writable inputs share one compilation.
In = Annotated[NDArray[Any], "C", True]
Strided = Annotated[NDArray[Any], "A", True]
Out = Annotated[NDArray[Any], "C", False]
Array = NDArray[Any]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_TASK, _WORKER, _SHARES = 0, 1, 2  # a queue holds these counters, the last once for each worker
_GAP = 1024
_INT64 = np.dtype(np.int64)
# Compiled code allocates nothing, so it skips reference counting. All of it must: a caller that counted would
# free the arrays that a helper returns.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def helper(function: _Function) -> _Function:
    """Compile a function for kernels to call.

    Inlining folds its constant arguments, for each of which ``njit`` would compile it again.
    """
    options = {"pipeline_class": INNER, "no_cpython_wrapper": True, "forceinline": True, "fastmath": False, **_OPTIONS}
    overload(function, options, strict=False, target="cpu")(lambda *args, **keywords: function)
    return function


def _marker(*attributes: str) -> Any:
    def typer(typing_context: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            builder.function.attributes.discard("alwaysinline")
            for attribute in attributes:
                builder.function.attributes.add(attribute)

        return numba.void(), generate

    return intrinsic(typer)


# Each keeps the calling helper from being inlined. Within a large kernel, a loop may spill or stay scalar.
keep_apart = _marker("noinline")
# This one also leaves its loops as they are written, for loops too short to repay unrolling and tests for overlap.
keep_plain = _marker("noinline", "optsize")


@intrinsic
def _take(typing_context: Any, queue: Any, index: Any, step: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(queue)(context, builder, values[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [values[1]]), values[2], "monotonic")

    return numba.int64(queue, numba.intp, numba.int64), generate


@helper
def next_task(queue: Array) -> int:
    """Claim a task number. Tasks differ in cost, so workers take them as they come free."""
    return _take(queue, _TASK, 1)


@helper
def next_worker(queue: Array) -> int:
    """Claim a worker number, and with it a row of scratch memory."""
    return _take(queue, _WORKER, 1)


@helper
def steady_worker(queue: Array, thread: int, workers: int) -> int:
    """As `next_worker`, but a thread of Numba's pool keeps its number from kernel to kernel. It is prange's index."""
    return int(np.int64(thread)) if workers > 1 else next_worker(queue)


@helper
def next_near(queue: Array, worker: int, tasks: int) -> int:
    """Claim a task from the worker's own share while there is one, or return `tasks`.

    Workers that write far apart do not wait for each other's page faults.
    """
    shares = len(queue) - _SHARES
    for step in range(shares):
        share = (worker + step) % shares
        task = share * tasks // shares + _take(queue, _SHARES + share, 1)
        if task < (share + 1) * tasks // shares:
            return task
    return tasks


@helper
def next_from_end(queue: Array, worker: int, tasks: int) -> int:
    """Claim a task, or return `tasks`. Of two workers, the second starts from the last.

    They meet where the work is halved, so in a later kernel each finds much the same memory in its own cache.
    """
    backward = worker == 1 and len(queue) == _SHARES + 2
    taken = _take(queue, _TASK, 1 << 32 if backward else 1)
    front, back = taken & 0xFFFFFFFF, taken >> 32
    return tasks if front + back >= tasks else tasks - 1 - back if backward else front


@helper
def restart(queue: Array) -> None:
    """Number tasks and workers from zero again, between two parallel loops."""
    for i in range(len(queue)):
        queue[i] = 0


class _Compiled:
    """A function that Python calls. Its annotations and the dtypes of a call's arrays settle its signature."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__doc__ = function.__doc__
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._layouts = [getattr(parameter.annotation, "__metadata__", None) for parameter in parameters]

    def _compile(self, parallel: bool, args: tuple[Any, ...]) -> Any:
        signature = tuple(
            numba.types.Array(numba.from_dtype(arg.dtype), arg.ndim, layout[0], readonly=layout[1])
            if layout
            else numba.typeof(arg)
            for arg, layout in zip(args, self._layouts, strict=True)
        )
        config = numba.config
        processor = (config.CPU_NAME, config.CPU_FEATURES, llvm.get_host_cpu_name(), llvm.get_process_triple())
        target = (parallel, config.BOUNDSCHECK, processor, sorted(llvm.get_host_cpu_features().items()))
        jit = numba.njit(pipeline_class=OUTERMOST, parallel=parallel, nogil=True, **_OPTIONS)
        with logging_compilation(event, "numba:compile", self._function):
            dispatcher = compile_variant(self._function, signature, jit, target)
        dispatcher.disable_compile()
        return dispatcher


class Routine(_Compiled):
    """A serial function, compiled on first use. Every call must bring the same types."""

    _dispatcher: Any = None

    def __call__(self, *args: Any) -> Any:
        if self._dispatcher is None:
            with global_compiler_lock:
                self._dispatcher = self._dispatcher or self._compile(False, args)
        return self._dispatcher(*args)


class Kernel(_Compiled):
    """A parallel kernel, compiled for each set of dtypes, and safe to call from any thread and after a fork.

    The function starts ``(queue, workers, ...)`` and its body is ``for _ in prange(workers)``, in which each
    worker takes tasks from `queue` until none is left. Callers leave `queue` out. A task's result must not
    depend on who runs it, which makes the output the same for any number of threads.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._arrays = [index for index, layout in enumerate(self._layouts) if layout]
        self._variants: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self._serial: dict[tuple[Any, Any], Callable[..., Any]] = {}

    def _variant(self, parallel: bool, args: tuple[Any, ...]) -> Callable[..., Any]:
        key = (parallel, *[args[index].dtype for index in self._arrays])
        if (variant := self._variants.get(key)) is None:
            with global_compiler_lock:
                if key not in self._variants:
                    checked = self._compile(parallel, args)
                    # Checking the types takes longer than a small kernel, so only runs with bounds checking do it.
                    (overload,) = checked.overloads.values()
                    self._variants[key] = checked if numba.config.BOUNDSCHECK else overload.entry_point
                variant = self._variants[key]
        return variant

    def light(self, workers: int, *args: Any) -> None:
        """Call a kernel that is quick to compile twice: a lone worker then skips all set-up of threads.

        The first and last of `args` must be arrays whose dtypes settle all the others.
        """
        if workers > 1:
            return self(workers, *args)
        queue, key = np.zeros(_SHARES + 1, _INT64), (args[0].dtype, args[-1].dtype)
        if key not in self._serial:
            self._serial[key] = self._variant(False, (queue, 1, *args))
        self._serial[key](queue, 1, *args)

    def in_stages(self, workers: int, worth_sharing: Sequence[bool], *args: Any) -> None:
        """Call a kernel that starts ``(queue, workers, first, stop, ...)`` and has a parallel loop for each such stage.

        Only Numba's own threads wait for each other after a loop. Python's get one stage a call, and take so long to
        wake that they are spent only on the stages that are `worth_sharing`.
        """
        if workers == 1:
            return self(1, 0, len(worth_sharing), *args)
        if threads.numba_pool_is_safe() and not threads.are_cores_contended():
            args = (np.zeros(_SHARES + workers, _INT64), workers, 0, len(worth_sharing), *args)
            return threads.in_numba_pool(self._variant(True, args), *args)
        first = 0
        for stage, shared in enumerate(worth_sharing):
            if shared:
                if first < stage:
                    self(1, first, stage, *args)
                self(workers, stage, first := stage + 1, *args)
        if first < len(worth_sharing):
            self(1, first, len(worth_sharing), *args)

    def __call__(self, workers: int, *args: Any) -> None:
        queue = np.zeros(_SHARES + workers, _INT64)
        parallel = threads.numba_pool_is_safe()
        work = self._variant(parallel, (queue, workers, *args))
        if parallel and workers > 1 and not threads.are_cores_contended():
            threads.in_numba_pool(work, queue, workers, *args)
        else:
            threads.in_python_threads(workers, work, queue, 1, *args)


kernel = Kernel
routine = Routine


def workers_for(tasks: int) -> int:
    """The workers to start for so many tasks."""
    return min(threads.worker_count(), tasks) if tasks > 1 else 1


def scratch(workers: int, length: int, dtype: Any = np.float32) -> Array:
    """Return a row for each worker, with `length` items after its first cache line, and a gap before the next row."""
    return np.empty((workers, length + _GAP), dtype)
