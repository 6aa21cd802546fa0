"""Letting a kernel start while the one before it still runs, where the GPU can: programmatic dependent launch.

Such a kernel has `starts_early`. Until it calls `await_earlier` it may read only tables, and write nothing.
"""

from typing import Any

from llvmlite import ir
from numba import types

from visionops.cuda.runtime.kernels import EARLY_STARTS_FROM, cuda, intrinsic


def _control(action: str) -> Any:
    def typer(typing_context: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if cuda.get_current_device().compute_capability >= EARLY_STARTS_FROM:
                builder.asm(ir.FunctionType(ir.VoidType(), []), f"griddepcontrol.{action};", "~{memory}", [], True)
            return context.get_dummy_value()

        return types.void(), generate

    return intrinsic(typer)


admit_later, await_earlier = _control("launch_dependents"), _control("wait")
