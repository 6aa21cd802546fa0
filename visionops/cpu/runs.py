"""Copying and filling runs of adjacent items, of any length and alignment."""

from visionops.cpu.runtime.access import LINE_BYTES, copier, copy_line, item, item_bytes, items_to_line, store
from visionops.cpu.runtime.kernels import Array, helper

VECTOR_BYTES = 16  # the narrowest
_copy_short = copier(VECTOR_BYTES)


@helper
def copy_run(source: Array, start: int, out: Array, at: int, count: int) -> None:
    """The first and the last vector overlap their neighbours, where the compiler's loop would go item by item."""
    line, short = LINE_BYTES // item_bytes(out), VECTOR_BYTES // item_bytes(out)
    if count >= line:
        copy_line(out, at, source, start)
        i = items_to_line(out, at + 1) + 1
        while i < count - line:
            copy_line(out, at + i, source, start + i)
            i += line
        copy_line(out, at + count - line, source, start + count - line)
    elif count >= short:
        for i in range(0, line, short):
            _copy_short(out, at + min(i, count - short), source, start + min(i, count - short))
    else:
        for i in range(count):
            store(out, at + i, item(source, start + i))


@helper
def fill_run(fill: Array, phase: int, out: Array, at: int, count: int) -> None:
    """`fill` holds the words of one item, and `out` starts with word `phase` of the result."""
    if len(fill) > 1:
        for i in range(at, at + count):
            store(out, i, item(fill, (phase + i) & (len(fill) - 1)))
        return
    value, aligned = item(fill, 0), at + min(items_to_line(out, at), count)
    for i in range(at, aligned):
        store(out, i, value)
    for i in range(aligned, at + count):
        store(out, i, value)
