"""Greedy suppression on the GPU, from one list of hits to another.

Hits are ranked by counting the better ones. A thread block then takes 256 in rank order: it tests them against the
boxes that earlier blocks keep, as those appear, and settles the rest among themselves. Both steps test every pair,
which for the usual few hundred boxes is quicker than the launches of a sort.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from visionops.cuda import hits
from visionops.cuda.copy import contiguous
from visionops.cuda.hits import HitList
from visionops.cuda.reductions import EVERY_LANE, WARP, warp_sum
from visionops.cuda.runtime.kernels import Ptr, blocks_for, carray, cuda, device_function, kernel
from visionops.cuda.runtime.scalars import float32, float64, int32, int64, uint32
from visionops.cuda.runtime.streams import StreamScope
from visionops.scalar.overlaps import Box, overlaps
from visionops.structures.device_memory import DeviceView
from visionops.structures.heads import KeptBoxes

_overlaps = device_function(overlaps)

MOST_BOXES = 1 << 22  # in one list, since the time is quadratic
VALUES = 8  # of a hit, after its key
_RECORD = np.dtype([("rank", "u4"), ("image", "i4"), ("class", "i4"), ("score", "f4"), ("box", "f4", 4)])
_WORDS = 1 + VALUES // 2
_RANK, _CLASS, _BOX = 1, 2, 6  # among a hit's words, and its floats. The first holds its image and its score's order
_THREADS, _SLICES = 256, 8
_RANKED, _MASKS, _MOST_BLOCKS = _THREADS // _SLICES, _THREADS // WARP, 1024
# What thread blocks tell each other. Progress is the blocks that have ended, and below that the boxes that are kept.
_COUNT, _START, _TICKET, _PROGRESS, _STATE = range(5)


@device_function
def append(found: HitList, key: int, image: int, class_id: int, score: float32, box: Box) -> None:
    """Add a box. Among equal scores a lower key is better. One of NaN is never dropped, so the host sees it."""
    at = hits.append(found, key)
    if at >= 0:
        bits = int64(float32(score + float32(0)).view(int32))  # type: ignore[attr-defined]  # the sum unites the zeros
        found.words[at >> 1] = int64(image) << 32 | (bits if bits < 0 else ~bits & 0x7FFFFFFF) & 0xFFFFFFFF
        found.words[(at >> 1) + 1] = bits << 32 | int64(class_id) & 0xFFFFFFFF
        for edge in range(4):
            found.floats[at + 4 + edge] = box[edge]


@device_function
def _start(index: int) -> int:
    """Return a hit's first word."""
    return 1 + int64(index) * _WORDS


@kernel
def _rank(found: HitList, kept: HitList, state: Ptr, order: Ptr) -> None:
    """Eight lanes count the hits that are better than one. If a list would overflow, nothing is done but to say so."""
    keys = cuda.shared.array((_THREADS, 2), int64, alignment=16)
    thread, count, start = int32(cuda.threadIdx.x), found.words[0], kept.words[0]
    fits = count <= found.capacity and start + count <= kept.capacity
    if cuda.blockIdx.x == 0 and thread == 0:
        state[_COUNT], state[_START], state[_TICKET], state[_PROGRESS] = count if fits else -count, start, 0, start
    for first in range(cuda.blockIdx.x * _RANKED, count if fits else 0, cuda.gridDim.x * _RANKED):
        own, better = min(first + thread // _SLICES, count - 1), int32(0)
        key, rank = found.words[_start(own)], found.words[_start(own) + _RANK]
        for some in range(0, count, _THREADS):
            other = _start(min(some + thread, count - 1))
            keys[thread, 0], keys[thread, 1] = found.words[other], found.words[other + _RANK]
            cuda.syncthreads()
            i, stop = uint32(thread % _SLICES), uint32(min(count - some, _THREADS))
            while i < stop:
                better = int32(better + ((keys[i, 1] < rank) | ((keys[i, 1] == rank) & (keys[i, 0] < key))))
                i = uint32(i + _SLICES)
            cuda.syncthreads()
        order[warp_sum(better, _SLICES)] = own


@device_function
def _stage(source: HitList, index: int, boxes: Any, groups: Any) -> None:
    """Put a hit in this thread's place in shared memory. Only boxes of one image and class are rivals."""
    at, thread = _start(index), uint32(cuda.threadIdx.x)
    groups[thread] = source.words[at + _RANK] >> 32 << 32 | source.words[at + _CLASS] & 0xFFFFFFFF
    for edge in range(4):
        boxes[thread, edge] = source.floats[2 * at + _BOX + edge]


@device_function
def _rivals(box: Box, group: int, boxes: Any, groups: Any, word: int32, stop: int32, rule: Any) -> uint32:
    """Return a bit for each of 32 staged boxes, before `stop`, that would drop `box`."""
    near, first = uint32(0), uint32(word * WARP)
    # Most pairs lie apart, and many GPUs are slow at float64.
    for bit in range(WARP):
        across = (boxes[first + bit, 0] < box[2]) & (box[0] < boxes[first + bit, 2])
        near = uint32(near | (across & (boxes[first + bit, 1] < box[3]) & (box[1] < boxes[first + bit, 3])) << bit)
    near = mask = uint32(near & (1 << min(stop - int32(first), WARP)) - 1)
    own = float64(box[0]), float64(box[1]), float64(box[2]), float64(box[3])
    while near:
        lowest = uint32(near & -int64(near))
        i, near = uint32(first + uint32(cuda.popc(uint32(lowest - 1)))), uint32(near ^ lowest)
        other = float64(boxes[i, 0]), float64(boxes[i, 1]), float64(boxes[i, 2]), float64(boxes[i, 3])
        if not (groups[i] == group and _overlaps(own, other, rule[0], rule[1])):
            mask = uint32(mask ^ lowest)
    return mask


@kernel
def _suppress(found: HitList, kept: HitList, state: Ptr, order: Ptr, overlap: float, by_union: bool) -> None:
    """A thread block waits only for those with earlier tickets, which are running or have ended."""
    boxes, groups = cuda.shared.array((_THREADS, 4), float32, alignment=16), cuda.shared.array(_THREADS, int64)
    rivals, flags = cuda.shared.array((_MASKS, _THREADS), uint32), cuda.shared.array(_MASKS, uint32)
    news, thread, count = cuda.shared.array(2, int64), uint32(cuda.threadIdx.x), state[_COUNT]
    if count < 0 and cuda.blockIdx.x == 0 and thread == 0:
        kept.words[0] = state[_START] - count
    if cuda.blockIdx.x * _THREADS >= count:
        return
    if thread == 0:
        news[0] = cuda.atomic.add(carray(state, _STATE), _TICKET, 1)
    cuda.syncthreads()
    ticket = news[0]
    alive = ticket * _THREADS + thread < count
    own = order[min(ticket * _THREADS + thread, count - 1)]
    _stage(found, own, boxes, groups)
    box, group = (boxes[thread, 0], boxes[thread, 1], boxes[thread, 2], boxes[thread, 3]), groups[thread]
    cuda.syncthreads()
    word, rule = int32(0), (overlap, by_union)
    while word < _MASKS:
        wanted = alive and word * WARP < thread
        rivals[word, thread] = _rivals(box, group, boxes, groups, word, int32(thread), rule) if wanted else uint32(0)
        word = int32(word + 1)

    ended, total = 0, state[_START]
    while ended < ticket:
        if thread == 0:
            news[1] = ended << 32
            while news[1] >> 32 == ended:
                news[1] = cuda.atomic.add(carray(state, _STATE), _PROGRESS, 0)
            cuda.threadfence()
        cuda.syncthreads()
        ended, latest = news[1] >> 32, news[1] & 0xFFFFFFFF
        for some in range(total, latest, _THREADS):
            _stage(kept, min(some + thread, latest - 1), boxes, groups)
            cuda.syncthreads()
            word, stop = int32(0), int32(min(latest - some, _THREADS))
            while alive and word * WARP < stop:
                alive, word = not _rivals(box, group, boxes, groups, word, stop, rule), int32(word + 1)
            cuda.syncthreads()
        total = latest
        cuda.syncthreads()

    # Each round settles at least the best box that was still wrong, so this ends at the greedy result.
    stays, changed = alive, True
    while changed:
        flags[thread >> 5] = cuda.ballot_sync(EVERY_LANE, stays)
        cuda.syncthreads()
        was, stays = stays, alive
        for word in range(_MASKS):
            stays &= (rivals[word, thread] & flags[word]) == 0
        changed = cuda.syncthreads_or(int32(stays != was)) != 0
    place = total + int64(cuda.popc(uint32(flags[thread >> 5] & (1 << (thread & WARP - 1)) - 1)))
    for word in range(_MASKS):
        some = int64(cuda.popc(flags[word]))
        place, total = place + (some if word < thread >> 5 else 0), total + some
    for word in range(_WORDS if stays else 0):
        kept.words[_start(place) + word] = found.words[_start(own) + word]
    cuda.threadfence()
    cuda.syncthreads()
    if thread == 0:
        if (ticket + 1) * _THREADS >= count:
            kept.words[0] = total
        cuda.atomic.exch(carray(state, _STATE), _PROGRESS, (ticket + 1) << 32 | total)


def new_list(scope: StreamScope, most: int, kept: HitList) -> HitList:
    """Return an empty list for at `most` so many boxes, of which some go on to `kept`."""
    if min(most, kept.capacity) > MOST_BOXES:
        raise ValueError(f"a GPU suppresses at most {MOST_BOXES:,} boxes at a time; use a higher threshold")
    return hits.new_list(scope, min(most, kept.capacity), VALUES)


def suppress(scope: StreamScope, found: HitList, overlap: float, by_union: bool, kept: HitList) -> None:
    """Queue the appending to `kept`, by image and best first, of the hits that no better kept one overlaps."""
    lists = found, kept, scope.allocate(_STATE, np.int64), scope.allocate(found.capacity, np.int32)
    _rank.launch(scope, (min(blocks_for(found.capacity, _RANKED), _MOST_BLOCKS), 1), _THREADS, *lists)
    rule = overlap if overlap < 1 else math.inf, by_union
    _suppress.launch(scope, (blocks_for(found.capacity, _THREADS), 1), _THREADS, *lists, *rule)


def kept_boxes(values: NDArray[np.float32]) -> KeptBoxes | None:
    """Read the values of a list that has reached the host. None says that a box is NaN."""
    records = values.view(_RECORD)[:, 0]
    kept = KeptBoxes(records["image"], records["box"], records["score"], records["class"])
    return None if np.isnan(kept.boxes).any() else kept


@kernel
def _gather(boxes: Ptr, scores: Ptr, class_ids: Ptr, count: int, found: HitList) -> None:
    index = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    if index < count:
        left, top, right, bottom = boxes[4 * index], boxes[4 * index + 1], boxes[4 * index + 2], boxes[4 * index + 3]
        endless = float32(math.inf)
        proper = -endless < left <= right < endless and -endless < top <= bottom < endless
        left = left if proper and not math.isnan(scores[index]) else float32(math.nan)
        append(found, index, 0, class_ids[index], scores[index], (left, top, right, bottom))


def nms(
    boxes: DeviceView, scores: DeviceView, class_ids: DeviceView, overlap: float, by_union: bool
) -> KeptBoxes | None:
    """Suppress the float32 boxes of one image. None says that a box is not proper, or that a score is NaN."""
    count = scores.size

    def queue(scope: StreamScope, capacity: int) -> int:
        found = new_list(scope, count, kept := hits.new_list(scope, capacity, VALUES))
        given = (contiguous(scope, view) for view in (boxes, scores, class_ids))
        _gather.launch(scope, (blocks_for(count, _THREADS), 1), _THREADS, *given, count, found)
        suppress(scope, found, overlap, by_union, kept)
        return kept.words.address

    return kept_boxes(hits.collect(boxes.stream, queue, VALUES, count)[1])
