"""A whole run: results streamed to their outputs, with nothing overwritten and nothing lost on an interruption."""

import contextlib
import itertools
import os
import zlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from visionops.detection.builtin import BUILT_IN
from visionops.detection.model_files import as_detector
from visionops.io import destinations, sources, video
from visionops.pipeline import formats, journal, outputs, stream
from visionops.pipeline.formats import Format
from visionops.pipeline.items import Result


@dataclass(frozen=True)
class Request:
    """What to scan, with what, and where the results go. No `output` means stdout."""

    inputs: list[Path]
    model: str
    detector_options: dict[str, Any]
    device: str
    scheduler: str | None
    output: Path | None
    format: Format
    coco_file: Path | None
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

    def settings(self) -> dict[str, Any]:
        """What must be the same for two runs to make one result."""
        model = self.model if self.model in BUILT_IN else zlib.crc32(Path(self.model).read_bytes())
        places = {"folder of drawings": self.draw, "COCO file": self.coco_file}
        named = {name: path and os.path.abspath(path) for name, path in places.items()}
        return {"model": model, "format": self.format, **self.detector_options, **named}


class Job:
    """Making one checks everything, and replaces nothing."""

    def __init__(self, request: Request) -> None:
        self._request, detector = request, as_detector(request.model, request.detector_options)
        self._settings, self._past = request.settings(), _past(request)
        drawn = set(self._past.drawings.values())
        everything = sources.find_files(request.inputs, [request.draw] if request.draw else [])
        everything = [file for file in everything if os.path.abspath(file) not in drawn]
        self.files = [file for file in everything if os.path.abspath(file) not in self._past.finished]
        self.failures = self._past.failures
        self.layout = formats.layout(request.format, everything, request.model in BUILT_IN, request.coco_file)
        self._written = {
            file: self._past.next_frames.get(os.path.abspath(file), 0) for file in self.files if video.is_video(file)
        }
        # A video cannot be added to, so one that is being drawn starts again.
        first_frames = {} if request.draw else self._written
        self._results = stream.results(
            self.files, first_frames, detector, request.device, request.scheduler, bool(request.draw)
        )

        self._targets = _targets(everything, request.draw, self._past) if request.draw else {}
        wanted = [*(self._targets[file] for file in self.files if request.draw), *filter(None, [request.output])]
        ours = drawn | ({os.path.abspath(request.output)} if request.output and self._past.size else set())
        inputs = [*everything, Path(request.model), *filter(None, [request.coco_file])]
        destinations.prepare(wanted, inputs, request.overwrite, ours)

    def run(self) -> Generator[Result, None, None]:
        """Yield each result once it is safely written."""
        request, complete = self._request, False
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.closing(self._results))
            # Nothing is replaced until a cluster has answered.
            results = itertools.chain(list(itertools.islice(self._results, 1)), self._results)
            log = journal.Journal(request.journal, self._settings, self._past)
            stack.callback(lambda: log.close(complete))
            with (
                contextlib.closing(outputs.Document(request.output, self.layout, self._mark)) as document,
                contextlib.closing(outputs.Drawings(self._targets, log)) as drawings,
            ):
                for path, own in itertools.groupby(results, lambda result: result.path):
                    for result in own:
                        drawings.write(result)
                        if result.frame is None:
                            drawings.close()  # a video that broke off must be whole before it counts as finished
                        if result.frame is None or result.frame >= self._written[path]:
                            document.write(result)
                            log.wrote(path, result.frame, result.error is not None, document.mark)
                            self.failures += result.error is not None
                        yield result
                    if path in self._written:
                        drawings.close()
                        log.ended(path)
            complete = True

    @property
    def _mark(self) -> journal.Mark:
        return self._past.mark if self._request.output else journal.Mark()


@contextlib.contextmanager
def started(request: Request) -> Iterator[Job]:
    """Return the job for a request, which has its outputs to itself until the block ends."""
    with journal.exclusive(request.journal, request.output or request.draw):
        yield Job(request)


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
    past = journal.recall(path, request.settings()) if path.exists() else journal.Past()
    if request.output:
        outputs.require_unchanged(request.output, past.mark)
    return past


def _targets(files: list[Path], folder: Path, past: journal.Past) -> dict[Path, Path]:
    """Files keep the drawings that earlier runs gave them, even if others of their name have since arrived."""
    known = {file: Path(past.drawings[key]) for file in files if (key := os.path.abspath(file)) in past.drawings}
    new = [file for file in files if file not in known]
    names = destinations.distinct_stems(new, [Path(target).stem for target in past.drawings.values()])
    return known | {
        file: folder / f"{name}.{'mp4' if video.is_video(file) else 'jpg'}"
        for file, name in zip(new, names, strict=True)
    }
