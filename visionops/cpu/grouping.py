"""OpenCV's grouping of similar rectangles, without its comparison of every pair."""

import numpy as np

from visionops.cpu.kernel import Array, In, Out, helper, routine

EPSILON = 0.2
_GROWTH = 1.01 + 2 * EPSILON
_BITS = 27  # for a coordinate, which stays within 2**25 of zero


def group(rectangles: Array, scores: Array, threshold: int) -> tuple[Array, Array]:
    """Merge int64 (x, y, width, height) rows into the clusters of over `threshold`, each with its best score."""
    if threshold <= 0 or not len(rectangles):
        return rectangles, scores
    # Similar rectangles differ in size by at most 1 + 2 * EPSILON, so they share a class or have adjacent ones.
    # Within a class they are filed by band of rows and then by x, which makes the candidates a few short runs.
    size_class = (np.log(rectangles[:, 2] + rectangles[:, 3]) / np.log(_GROWTH)).astype(np.int64)
    keys = np.empty(len(rectangles), np.int64)
    _file(rectangles, size_class, keys)
    order = np.argsort(keys)
    sums, best = np.zeros((len(keys), 5), np.int64), np.full(len(keys), -np.inf)
    _cluster(rectangles, scores, size_class, keys[order], order, np.arange(len(keys)), sums, best)
    large = sums[:, 4] > threshold
    members = sums[large, 4]
    means = np.rint(sums[large, :4] * (1.0 / members)[:, None]).astype(np.int64)
    outer = np.empty(len(means), np.bool_)
    _drop_nested(means, members, outer)
    return means[outer], best[large][outer]


@helper
def _band(size_class: int, y: float) -> int:
    return int(np.floor(y / (1 + EPSILON / 2 * _GROWTH ** float(size_class + 1))))


@helper
def _key(size_class: int, band: int, x: int) -> int:
    return (((size_class << _BITS) + band) << _BITS) + x


@routine
def _file(rectangles: In, size_class: In, keys: Out) -> None:
    for i in range(len(keys)):
        keys[i] = _key(size_class[i], _band(size_class[i], float(rectangles[i, 1])), rectangles[i, 0])


@helper
def _similar(rectangles: Array, i: int, j: int) -> bool:
    dx, dy = rectangles[i, 0] - rectangles[j, 0], rectangles[i, 1] - rectangles[j, 1]
    dw, dh = rectangles[i, 2] - rectangles[j, 2], rectangles[i, 3] - rectangles[j, 3]
    smaller = min(rectangles[i, 2], rectangles[j, 2]) + min(rectangles[i, 3], rectangles[j, 3])
    return bool(max(abs(dx), abs(dy), abs(dx + dw), abs(dy + dh)) <= EPSILON * smaller * 0.5)


@helper
def _root(parents: Array, i: int) -> int:
    while parents[i] != i:
        parents[i] = parents[parents[i]]
        i = parents[i]
    return i


@helper
def _first_at_least(keys: Array, key: int) -> int:
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low


@routine
def _cluster(
    rectangles: In, scores: In, size_class: In, keys: In, order: In, parents: Out, sums: Out, best: Out
) -> None:
    """Total each connected cluster at its first member: x, y, width, height and count."""
    for i in range(len(keys)):
        x, y = rectangles[i, 0], rectangles[i, 1]
        reach = int(EPSILON * (rectangles[i, 2] + rectangles[i, 3]) * 0.5)
        for other_class in range(size_class[i], size_class[i] + 2):
            for band in range(_band(other_class, float(y - reach)), _band(other_class, float(y + reach)) + 1):
                at, last = (
                    _first_at_least(keys, _key(other_class, band, x - reach)),
                    _key(other_class, band, x + reach),
                )
                while at < len(keys) and keys[at] <= last:
                    j = order[at]
                    if parents[j] != parents[i] and _similar(rectangles, i, j):
                        a, b = _root(parents, i), _root(parents, j)
                        parents[i] = parents[j] = parents[max(a, b)] = min(a, b)
                    at += 1
    for i in range(len(keys)):
        first = _root(parents, i)
        for field in range(4):
            sums[first, field] += rectangles[i, field]
        sums[first, 4] += 1
        best[first] = max(best[first], scores[i])


@routine
def _drop_nested(means: In, members: In, outer: Out) -> None:
    """A cluster goes if it lies within a slightly grown one that has more support, or has little of its own."""
    for i in range(len(means)):
        outer[i] = True
        for j in range(len(means)):
            if j != i and (members[j] > max(3, members[i]) or members[i] < 3):
                within = True
                for axis in range(2):
                    slack, start = np.rint(means[j, axis + 2] * EPSILON), means[i, axis] - means[j, axis]
                    within &= start >= -slack and start + means[i, axis + 2] <= means[j, axis + 2] + slack
                if within:
                    outer[i] = False
                    break
