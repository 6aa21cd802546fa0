"""OpenCV's grouping of similar rectangles, without its comparison of every pair."""

from typing import Any

import numpy as np

from visionops.cpu.kernel import Array, In, Out, helper, routine

EPSILON = 0.2
_SEARCHES = 16  # of one rectangle, whose ends are remembered for the next


def group(
    rectangles: Array, scores: Array, threshold: int, epsilon: float = EPSILON, real: Any = np.float64
) -> tuple[Array, Array, Array]:
    """Merge int64 (x, y, width, height) rows into the clusters of over `threshold`.

    Return each one's mean, which is taken in `real`, its best score and its number of members.
    """
    count = len(rectangles)
    if threshold <= 0 or not count:
        return rectangles, scores, np.ones(count, np.int64)
    # Similar rectangles differ in size by at most 1 + 2 * epsilon, so they share a class or have adjacent ones.
    # Within a class they are filed by band of rows and then by x, which makes the candidates a few short runs.
    keys = np.empty((count, 3), np.int64)
    _file(rectangles, epsilon, keys)
    order = np.lexsort(keys.T[::-1])
    sums, best = np.zeros((count, 5), np.int64), np.full(count, -np.inf)
    parents, run_ends = np.arange(count), np.arange(1, count + 1)
    _join(rectangles, epsilon, keys.take(order, 0), order, np.zeros(_SEARCHES, np.int64), run_ends, parents)
    _total(rectangles, scores, parents, sums, best)
    large = sums[:, 4] > threshold
    members = sums[large, 4]
    means = np.rint(sums[large, :4].astype(real) * (1 / members.astype(real))[:, None]).astype(np.int64)
    outer = np.empty(len(means), np.bool_)
    _drop_nested(means, members, epsilon, outer)
    return means[outer], best[large][outer], members[outer]


@helper
def _growth(epsilon: float) -> float:
    return 1.01 + 2 * epsilon


@helper
def _band_height(size_class: int, epsilon: float) -> int:
    return int(min(1 + epsilon / 2 * _growth(epsilon) ** float(size_class + 1), 2.0**60))


@routine
def _file(rectangles: In, epsilon: float, keys: Out) -> None:
    for i in range(len(keys)):
        size_class = int(np.log(max(rectangles[i, 2] + rectangles[i, 3], 1)) / np.log(_growth(epsilon)))
        keys[i, 0], keys[i, 2] = size_class, rectangles[i, 0]
        keys[i, 1] = rectangles[i, 1] // _band_height(size_class, epsilon)


@helper
def _similar(rectangles: Array, i: int, j: int, epsilon: float) -> bool:
    dx, dy = rectangles[i, 0] - rectangles[j, 0], rectangles[i, 1] - rectangles[j, 1]
    dw, dh = rectangles[i, 2] - rectangles[j, 2], rectangles[i, 3] - rectangles[j, 3]
    smaller = min(rectangles[i, 2], rectangles[j, 2]) + min(rectangles[i, 3], rectangles[j, 3])
    return bool(max(abs(dx), abs(dy), abs(dx + dw), abs(dy + dh)) <= epsilon * smaller * 0.5)


@helper
def _root(parents: Array, i: int) -> int:
    while parents[i] != i:
        parents[i] = parents[parents[i]]
        i = parents[i]
    return i


@helper
def _key(keys: Array, at: int) -> tuple[int, int, int]:
    return keys[at, 0], keys[at, 1], keys[at, 2]


@helper
def _first_at_least(keys: Array, key: tuple[int, int, int], near: int) -> int:
    low, high, step = near, near, 1
    while low > 0 and _key(keys, low - 1) >= key:
        low, step = max(low - step, 0), 2 * step
    while high < len(keys) and _key(keys, high) < key:
        high, step = min(high + step, len(keys)), 2 * step
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if _key(keys, middle) < key else (low, middle)
    return low


@routine
def _join(rectangles: In, epsilon: float, keys: In, order: In, nears: Out, run_ends: Out, parents: Out) -> None:
    """Link each rectangle towards the first of its cluster.

    From each place in `order` to its end in `run_ends` all are in one cluster, so a dense one is stepped over.
    """
    for place in range(len(order) - 1, -1, -1):  # backwards, so that what it looks at has been joined already
        i = order[place]
        x, y, root, search = rectangles[i, 0], rectangles[i, 1], _root(parents, i), 0
        reach = int(epsilon * (rectangles[i, 2] + rectangles[i, 3]) * 0.5)
        for size_class in range(keys[place, 0], keys[place, 0] + 2):
            height = _band_height(size_class, epsilon)
            # Earlier bands of its own class will look at this one.
            top = keys[place, 1] if size_class == keys[place, 0] else (y - reach) // height
            for band in range(top, (y + reach) // height + 1):
                search = (search + 1) % _SEARCHES
                at = nears[search] = _first_at_least(keys, (size_class, band, x - reach), nears[search])
                run = -1
                while at < len(keys) and _key(keys, at) <= (size_class, band, x + reach):
                    other = _root(parents, order[at])
                    if other != root and not _similar(rectangles, i, order[at], epsilon):
                        at, run = at + 1, -1
                        continue
                    parents[max(root, other)] = min(root, other)
                    root = min(root, other)
                    run = at if run < 0 else run
                    run_ends[run] = run_ends[at]
                    at = run_ends[run]


@routine
def _total(rectangles: In, scores: In, parents: Out, sums: Out, best: Out) -> None:
    """Total each cluster at its first member: x, y, width, height and count."""
    for i in range(len(parents)):
        first = _root(parents, i)
        for field in range(4):
            sums[first, field] += rectangles[i, field]
        sums[first, 4] += 1
        best[first] = max(best[first], scores[i])


@routine
def _drop_nested(means: In, members: In, epsilon: float, outer: Out) -> None:
    """A cluster goes if it lies within a slightly grown one that has more support, or has little of its own."""
    for i in range(len(means)):
        outer[i] = True
        for j in range(len(means)):
            if j != i and (members[j] > max(3, members[i]) or members[i] < 3):
                within = True
                for axis in range(2):
                    slack, start = np.rint(means[j, axis + 2] * epsilon), means[i, axis] - means[j, axis]
                    within &= start >= -slack and start + means[i, axis + 2] <= means[j, axis + 2] + slack
                if within:
                    outer[i] = False
                    break
