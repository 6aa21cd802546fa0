"""A whole run: results streamed to their outputs, with nothing overwritten and nothing lost on an interruption."""

import contextlib
import itertools
import math
import os
import zlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from visionops.detection.builtin import BUILT_IN
from visionops.detection.detector import Detector
from visionops.io import destinations, sources
from visionops.io.selection import Selection
from visionops.io.video.addresses import Source
from visionops.pipeline import formats, items, journal, outputs, stream
from visionops.pipeline.coco_ids import Ids, coco_ids
from visionops.pipeline.formats import Format
from visionops.pipeline.items import Result


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to scan, with what, and where the results go. No `output` means stdout."""

    inputs: list[str]
    selection: Selection
    live: bool | None
    stream_options: dict[str, str]
    models: list[str]
    detector_options: dict[str, Any]
    device: str
    scheduler: str | None
    output: Path | None
    format: Format
    coco_file: Path | None
    category: str | None
    draw: Path | None
    overwrite: bool
    resume: bool

    @property
    def journal(self) -> Path | None:
        if self.output:
            return self.output.with_name(
                f".{self.output.name[:50]}.{zlib.crc32(os.fsencode(self.output.name)):x}.resume"
            )
        return self.draw / ".visionops.resume" if self.draw else None

    def settings(self, ids: Ids | None) -> dict[str, Any]:
        """What must be the same for two runs to make one result. None of it changes when a whole project is moved."""
        selection = self.selection
        return {
            "model": [name if name in BUILT_IN else _checksum(Path(name)) for name in self.models],
            "format": self.format,
            **self.detector_options,
            "time range": [selection.start, None if selection.end == math.inf else selection.end],
            "step between frames": selection.every,
            "region": selection.region and list(selection.region),
            "folder of drawings": self.draw and self.journal and os.path.relpath(self.draw, self.journal.parent),
            "COCO file": self.coco_file and _checksum(self.coco_file),
            "category": self.category,
            "kind of image id": ids and ("numbers" if ids.images else "paths"),
        }


class Job:
    """Making one checks everything, and replaces nothing."""

    def __init__(self, request: Request, detector: Detector, found: sources.Found) -> None:
        self._has_streams = not all(isinstance(source, Path) for source in found.files)
        if self._has_streams and (request.resume or request.coco_file):
            raise ValueError(f"a camera or a stream cannot go with {'--resume' if request.resume else '--coco-ids'}")
        self._request, self._past = request, (past := _past(request))
        self.models, self.skipped, self.failures = detector.models, found.skipped, past.failures
        drawn = {os.path.abspath(request.draw / name) for name in past.drawings.values() if request.draw}
        given = [source for source in found.files if not drawn or os.path.abspath(str(source)) not in drawn]
        everything = [file for file in given if isinstance(file, Path)]
        self.files = [source for source in given if str(source) not in past.finished]
        self._stamps = {str(file): journal.stamp(file) for file in everything} if request.journal else {}

        ids = _ids(request, everything, detector)
        self._settings, self._syntax = request.settings(ids), formats.syntax(request.format, self.models, ids)
        past.require_same(self._settings, self._stamps, request.draw)

        # A video cannot be added to, so one that is being drawn starts again.
        first_frames: dict[Source, int] = (
            {} if request.draw else {Path(name): frame for name, frame in past.next_frames.items()}
        )
        self._results = stream.results(
            self.files, first_frames, request.selection, detector, request.device, request.scheduler, bool(request.draw)
        )

        self._targets = outputs.drawing_paths(self.files, request.draw, past.drawings) if request.draw else {}
        wanted = [*self._targets.values(), *filter(None, [request.output])]
        ours = drawn | ({os.path.abspath(request.output)} if request.output and past.size else set())
        inputs = [*everything, *map(Path, request.models), *filter(None, [request.coco_file])]
        destinations.prepare(wanted, inputs, request.overwrite, ours)
        self._replaces = not past.size and any(path.exists() for path in [*wanted, *filter(None, [request.journal])])

    def run(self) -> Generator[Result, None, None]:
        """Yield each result once it is safely written."""
        request, complete = self._request, False
        mark = self._past.mark if request.output else journal.Mark()
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.closing(self._results))
            results = itertools.chain(self._first_results(), self._results)
            log = journal.Journal(request.journal, self._settings, self._past, self._stamps, not self._has_streams)
            stack.callback(lambda: log.close(complete))
            with (
                contextlib.closing(outputs.Document(request.output, self._syntax, mark)) as document,
                contextlib.closing(outputs.Drawings(self._targets, log, request.selection.every)) as drawings,
            ):
                for path, own in itertools.groupby(results, lambda result: result.path):
                    for result in map(drawings.add, own):
                        if result.frame is None or result.frame >= self._past.next_frames.get(str(path), 0):
                            document.write(result)
                            log.wrote(path, result.frame, result.error is not None, document.mark)
                            self.failures += result.error is not None
                        yield result
                    if result.frame is not None:
                        drawings.close()
                        log.ended(path)
            complete = True

    def _first_results(self) -> list[Result]:
        """Wait until a cluster has answered and, if earlier results are at stake, until some input has been read."""
        first = []
        for result in self._results:
            first.append(result)
            if not (result.error and self._replaces):
                return first
        if first:
            cause = f"{formats.place(first[0])}: {first[0].error}"
            raise ValueError(f"no input could be read, so the earlier results are kept. {cause}")
        return first


@contextlib.contextmanager
def started(request: Request) -> Iterator[Job]:
    """Return the job for a request, which has its outputs to itself until the block ends."""
    detector = Detector(request.models, **request.detector_options)
    found = sources.find_files(
        request.inputs, [request.draw] if request.draw else [], request.live, request.stream_options
    )
    if found.fruitless:
        (result,) = items.listed(found.fruitless[:1], {})
        raise ValueError(f"{result.path}: {result.error}")
    with journal.exclusive(request.journal, request.output or request.draw):
        yield Job(request, detector, found)


def _ids(request: Request, files: list[Path], detector: Detector) -> Ids | None:
    if request.format is Format.coco:
        return coco_ids(files, detector.models, request.coco_file, request.category)
    if request.coco_file or request.category is not None:
        raise ValueError(f"COCO's ids are only for the format coco, got {request.format}")
    return None


def _past(request: Request) -> journal.Past:
    path = request.journal
    if not request.resume:
        if path and path.exists() and not request.overwrite:
            raise ValueError(
                f"a run into {request.output or request.draw} was interrupted; pass --resume or --overwrite"
            )
        return journal.Past()
    if path is None:
        raise ValueError("only a run with an output file or a folder of drawings can be resumed")
    past = journal.recall(path) if path.exists() else journal.Past()
    if request.output:
        outputs.require_unchanged(request.output, past.mark)
    return past


def _checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())
