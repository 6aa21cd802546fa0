"""The scalar types of kernels. There they mix freely with Python's numbers, which NumPy's stubs do not allow."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    int32 = int
    int64 = int
    uint8 = int
    uint16 = int
    uint32 = int
    uint64 = int
    float32 = float
    float64 = float
else:
    from numpy import float32, float64, int32, int64, uint8, uint16, uint32, uint64

__all__ = ["float32", "float64", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
