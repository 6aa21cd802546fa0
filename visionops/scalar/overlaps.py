"""When one box suppresses another."""

Box = tuple[float, float, float, float]


def overlaps(a: Box, b: Box, overlap: float, by_union: bool) -> bool:
    """Whether the intersection exceeds a share of the union, or else of the smaller box."""
    width, height = max(min(a[2], b[2]) - max(a[0], b[0]), 0.0), max(min(a[3], b[3]) - max(a[1], b[1]), 0.0)
    first, second = (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])
    return width * height > overlap * (first + second - width * height if by_union else min(first, second))
