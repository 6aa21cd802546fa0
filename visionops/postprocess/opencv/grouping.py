"""OpenCV's grouping of similar rectangles, without its comparison of every pair."""

import numpy as np

from visionops.cpu.runtime.kernels import Array, In, Out, helper, routine
from visionops.cpu.sorting import room_to_sort, sort

EPSILON = 0.2
_BAND_BITS = 48  # of a key, below its class
_SEARCHES = 16  # of one rectangle, whose ends are remembered for the next


def group(
    rectangles: Array, scores: Array, threshold: int, epsilon: float = EPSILON, single: bool = False
) -> tuple[Array, Array, Array]:
    """Merge int64 (x, y, width, height) rows into the clusters of over `threshold`.

    Return each one's mean, which is taken in float32 if `single`, its best score and its number of members.
    """
    count = len(rectangles)
    if threshold <= 0 or not count:
        return rectangles, scores, np.ones(count, np.int64)
    filed, links = np.empty((count, 5), np.int64), np.empty((3, count + _SEARCHES), np.int64)
    sums, best = np.empty((count, 5), np.int64), np.empty(count)
    kept = _group(rectangles, scores, threshold, epsilon, single, room_to_sort(count), filed, links, sums, best)
    return sums[:kept, :4], best[:kept], sums[:kept, 4]


@routine
def _group(
    rectangles: In,
    scores: In,
    threshold: int,
    epsilon: float,
    single: bool,
    ranks: Out,
    filed: Out,
    links: Out,
    sums: Out,
    best: Out,
) -> int:
    _file(rectangles, epsilon, links[0], ranks, filed)
    _join(filed, epsilon, ranks, links)
    return _merge(rectangles, scores, threshold, epsilon, single, links, sums, best)


@helper
def _growth(epsilon: float) -> float:
    return 1.01 + 2 * epsilon


@helper
def _band_height(size_class: int, epsilon: float) -> int:
    return int(min(1 + epsilon / 2 * _growth(epsilon) ** float(size_class + 1), 2.0**60))


@helper
def _file(rectangles: Array, epsilon: float, bands: Array, ranks: Array, filed: Array) -> None:
    """Sort the rectangles into `filed`, each followed by its class and band.

    Similar ones differ in size by at most 1 + 2 * epsilon, so they share a class or have adjacent ones. Within a
    class they go by band of rows and then by x, which makes the candidates a few short runs.
    """
    for i in range(len(filed)):
        size_class = int(np.log(max(rectangles[i, 2] + rectangles[i, 3], 1)) / np.log(_growth(epsilon)))
        bands[i] = (size_class << _BAND_BITS) + rectangles[i, 1] // _band_height(size_class, epsilon)
        ranks[i, 0], ranks[i, 1] = rectangles[i, 0], i
    sort(ranks)
    for i in range(len(filed)):
        ranks[i, 0] = bands[ranks[i, 1]]
    sort(ranks)
    for i in range(len(filed)):
        for field in range(4):
            filed[i, field] = rectangles[ranks[i, 1], field]
        filed[i, 4] = ranks[i, 0]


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
def _key(filed: Array, at: int) -> tuple[int, int]:
    return filed[at, 4], filed[at, 0]


@helper
def _first_at_least(filed: Array, key: tuple[int, int], near: int) -> int:
    low, high, step = near, near, 1
    while low > 0 and _key(filed, low - 1) >= key:
        low, step = max(low - step, 0), 2 * step
    while high < len(filed) and _key(filed, high) < key:
        high, step = min(high + step, len(filed)), 2 * step
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if _key(filed, middle) < key else (low, middle)
    return low


@helper
def _join(filed: Array, epsilon: float, ranks: Array, links: Array) -> None:
    """Put the first member of each rectangle's cluster in ``links[2]``.

    From each place to its end in `run_ends` all are in one cluster, so a dense one is stepped over.
    """
    parents, run_ends, firsts, nears = links[0], links[1], links[2], links[0, len(filed) :]
    for search in range(_SEARCHES):
        nears[search] = 0
    for i in range(len(filed)):
        parents[i], run_ends[i] = i, i + 1
    own_class, own_height, next_height = -1, 1, 1
    for i in range(len(filed) - 1, -1, -1):  # backwards, so that what it looks at has been joined already
        x, y, root, search = filed[i, 0], filed[i, 1], _root(parents, i), 0
        reach = int(epsilon * (filed[i, 2] + filed[i, 3]) * 0.5)
        size_class = (filed[i, 4] + (1 << _BAND_BITS - 1)) >> _BAND_BITS  # rounded, since a band may be negative
        if size_class != own_class:
            own_class = size_class
            own_height, next_height = _band_height(own_class, epsilon), _band_height(own_class + 1, epsilon)
        for step in range(2):
            height, base = next_height if step else own_height, (own_class + step) << _BAND_BITS
            # Earlier bands of its own class will look at this one.
            top = base + (y - reach) // height if step else filed[i, 4]
            for band in range(top, base + (y + reach) // height + 1):
                search = (search + 1) % _SEARCHES
                at = nears[search] = _first_at_least(filed, (band, x - reach), nears[search])
                run = -1
                while at < len(filed) and _key(filed, at) <= (band, x + reach):
                    other = _root(parents, at)
                    if other != root and not _similar(filed, i, at, epsilon):
                        at, run = at + 1, -1
                        continue
                    if ranks[other, 1] < ranks[root, 1]:
                        root, other = other, root
                    parents[other] = root
                    run = at if run < 0 else run
                    run_ends[run] = run_ends[at]
                    at = run_ends[run]
    for i in range(len(filed)):
        firsts[ranks[i, 1]] = ranks[_root(parents, i), 1]


@helper
def _merge(
    rectangles: Array,
    scores: Array,
    threshold: int,
    epsilon: float,
    single: bool,
    links: Array,
    sums: Array,
    best: Array,
) -> int:
    """Return how many clusters are left. The first rows of `sums` hold their means and their numbers of members."""
    for i in range(len(sums)):
        first = links[2, i]
        for field in range(5):
            sums[i, field] = 0
        for field in range(4):
            sums[first, field] += rectangles[i, field]
        sums[first, 4] += 1
        best[first] = scores[i] if first == i else max(best[first], scores[i])
    large = 0
    for i in range(len(sums)):
        members = sums[i, 4]
        if members > threshold:
            for field in range(4):
                rough = np.float32(sums[i, field]) * (np.float32(1) / np.float32(members))
                mean = np.float64(rough) if single else sums[i, field] * (1 / members)
                sums[large, field] = np.rint(mean)
            sums[large, 4], best[large] = members, best[i]
            large += 1
    kept, outer = 0, links[1]
    for i in range(large):
        outer[i] = _is_outer(sums, large, i, epsilon)
    for i in range(large):
        if outer[i]:
            for field in range(5):
                sums[kept, field] = sums[i, field]
            best[kept] = best[i]
            kept += 1
    return kept


@helper
def _is_outer(means: Array, count: int, i: int, epsilon: float) -> bool:
    """A cluster goes if it lies within a slightly grown one that has more support, or has little of its own."""
    for j in range(count):
        if j != i and (means[j, 4] > max(3, means[i, 4]) or means[i, 4] < 3):
            within = True
            for axis in range(2):
                slack, start = np.rint(means[j, axis + 2] * epsilon), means[i, axis] - means[j, axis]
                within &= start >= -slack and start + means[i, axis + 2] <= means[j, axis + 2] + slack
            if within:
                return False
    return True
