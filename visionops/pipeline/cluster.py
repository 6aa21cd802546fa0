"""Detection on a dask.distributed cluster.

A task carries its files' bytes or its frames, so workers need no shared disk, and the scheduler can run it again
when a worker is lost.
"""

import contextlib
import pickle
from dataclasses import replace
from typing import Any

import visionops
from visionops.cpu.runtime.threads import limited_to
from visionops.io import prefetch
from visionops.io.datasets import mover
from visionops.pipeline import items, local
from visionops.pipeline.items import Result
from visionops.support import extras

PATIENCE = 30  # seconds to wait for the scheduler, and then for its first worker
_TASK_ITEMS, _TASK_BYTES = 8, 6 << 20  # dask warns of tasks over 10 MB
_MOST_TASKS = 256  # in flight, which this process holds too

_Fetched = tuple[Result, bytes | None]


def on_cluster(listed: local.Results, scanner: local.Scanner, address: str) -> local.Results:
    """Yield what `local` would, in the same order."""
    distributed = extras.require("distributed", "dask", "a cluster")
    with contextlib.closing(listed), distributed.Client(address, timeout=PATIENCE, set_as_default=False) as client:
        try:
            client.wait_for_workers(1, timeout=PATIENCE)
        except TimeoutError as error:
            raise RuntimeError(f"the cluster at {address} has no workers") from error
        _check_workers(client, scanner.device)
        # Sent once. Unlike scattered data, a task's result is made again if its worker is lost.
        shared = client.submit(pickle.loads, pickle.dumps(replace(scanner, keep_pixels=False)))

        def submit(task: list[_Fetched]) -> Any:
            return client.submit(_scan_parcel, _Parcel(task), shared, pure=False)

        tasks = prefetch.runs(map(items.fetched, listed), _kind_and_size, _TASK_ITEMS, _TASK_BYTES)
        ahead = min(2 * sum(client.nthreads().values()), _MOST_TASKS)
        for task, future in prefetch.in_order(submit, tasks, ahead):
            try:
                results = future.result()
            except distributed.KilledWorker as error:
                raise RuntimeError(f"several workers died on the task that starts at {task[0][0].path}") from error
            except distributed.CancelledError as error:
                raise RuntimeError(f"the cluster at {address} was lost") from error
            for result, own in zip(results, task, strict=True):
                with_pixels = scanner.keep_pixels and not result.error
                yield replace(result, pixels=items.decoded(*own).pixels) if with_pixels else result


class _Parcel:
    """dask would take lists and dataclasses apart, looking for futures."""

    def __init__(self, task: list[_Fetched]) -> None:
        self.task = task


def _kind_and_size(fetched: _Fetched) -> tuple[None, int]:
    item, data = fetched
    return None, len(data or b"") + getattr(item.pixels, "nbytes", 0)


def _check_workers(client: Any, device: str) -> None:
    def version() -> str:
        from importlib import import_module  # this function travels whole, so it runs where visionops is missing

        return str(import_module("visionops").__version__)

    for worker, found in client.run(version, on_error="return").items():
        if found != visionops.__version__:
            raise RuntimeError(f"the worker {worker} needs visionops {visionops.__version__}, but has: {found}")
    for worker, found in client.run(_check_device, device, on_error="return").items():
        if isinstance(found, ImportError | RuntimeError):
            raise RuntimeError(f"the worker {worker} cannot use the device {device}: {found}")


def _check_device(device: str) -> None:
    mover(device)


def _scan_parcel(parcel: _Parcel, scanner: local.Scanner) -> list[Result]:
    with limited_to(1):  # dask gives each task one core
        loaded = (items.decoded(*own) for own in parcel.task)
        return [result for batch in local.gathered(loaded) for result in scanner.scan(batch)]
