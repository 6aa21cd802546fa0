"""Guards against recordings that would go on without our kernels: torch's gradients and traces, and CUDA graphs."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from visionops.structures.device_memory import Stream

UNTRACEABLE = "torch cannot trace or transform a call of visionops, since it does not see the kernels"

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def untraced(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Make ``torch.compile`` run a public function as it is, between two graphs, rather than trace into Numba."""
    hidden: Any = None
    is_traced: Any = None
    frame_hook: Any = None

    @functools.wraps(function)
    def call(*args: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        nonlocal hidden, is_traced, frame_hook
        if "torch._dynamo" not in sys.modules:
            return function(*args, **options)
        if hidden is None:
            torch = sys.modules["torch"]
            is_traced = torch.compiler.is_dynamo_compiling
            frame_hook = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", object)
            hidden = torch.compiler.disable(function)
        # Hiding costs about as much as a launch, and torchvision or an optimiser is enough to import the compiler.
        if is_traced() or frame_hook() is not None:
            return hidden(*args, **options)
        return function(*args, **options)

    return call


def refuse_recorded(torch: Any, tensor: Any, name: str) -> None:
    """Refuse a tensor whose gradient is being recorded, or that is being traced."""
    core, forward = torch._C, torch.autograd.forward_ad
    if (tensor.requires_grad and torch.is_grad_enabled()) or (
        forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None
    ):
        raise ValueError(f"{name} requires grad, which visionops would lose; pass {name}.detach()")
    has_modes = core._len_torch_dispatch_stack() or core._len_torch_function_stack()
    if core._is_tracing() or core._are_functorch_transforms_active() or (has_modes and _is_tracing_mode(torch)):
        raise RuntimeError(UNTRACEABLE)


def _is_tracing_mode(torch: Any) -> bool:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return bool(fake or (proxies and proxies.get_proxy_mode()))


@functools.cache
def torch_stream_finder(torch: Any) -> Callable[[int], int]:
    """Return a function from a device to the handle of torch's current stream there."""
    # The first is what torch's compiled code calls. The public way builds a Stream, which costs as much as a launch.
    return getattr(torch._C, "_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream)


def refuse_outside_capture(name: str, library: str, stream: Stream) -> None:
    """Work on another stream than the one being captured would run at once, and be missing from the graph."""
    if library == "torch" and "cupy" not in sys.modules:
        return
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    handles = [cupy.cuda.get_current_stream(stream.device).ptr] if cupy and library != "cupy" else []
    if torch and library != "torch" and torch.cuda.is_initialized():
        handles.append(torch_stream_finder(torch)(stream.device))
    for handle in handles:
        if (
            handle not in (0, stream.handle)
            and _is_captured(Stream(stream.device, handle))
            and not _is_captured(stream)
        ):
            raise RuntimeError(f"a CUDA graph is being captured, but {name} is of a library that is on another stream")


def _is_captured(stream: Stream) -> bool:
    with importlib.import_module("visionops.cuda.runtime.streams").StreamScope(stream) as scope:
        return bool(scope.is_captured())
