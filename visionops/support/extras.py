"""The libraries that only some features need."""

import importlib
from typing import Any


def install_hint(extra: str) -> str:
    """visionops is installed from its checkout, so a command with its name would fetch something else."""
    return f'in the visionops checkout run pip install ".[{extra}]"'


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module.partition('.')[0]} ({error}): {install_hint(extra)}") from error


CUDA_HINT = install_hint("cuda12") + ', or ".[cuda13]" for a CUDA 13 driver and a card of sm_75 or later'
