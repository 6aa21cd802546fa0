"""How the scan gains from more threads, beside a loop of multiply-adds that shares nothing."""

from functools import partial

import numba

import visionops as vo
from benchmarks.frames import frame, reference_scan
from benchmarks.instructions import FMA, instruction_timer
from benchmarks.report import cpu_name, setting, table
from benchmarks.timing import interleaved


def run() -> str:
    image, most = frame(1080, 1920), numba.config.NUMBA_NUM_THREADS
    calls, times = (partial(reference_scan(), image), partial(vo.detect_people, image)), {}
    for threads in sorted({most, *(1 << power for power in range(most.bit_length()))}):
        numba.set_num_threads(threads)
        times[threads] = [timing.median for timing in interleaved(instruction_timer(FMA, threads), *calls, rounds=21)]
    rows = []
    for threads, taken in list(times.items())[1:]:
        loop, scan, people = (alone / together for alone, together in zip(times[1], taken, strict=True))
        rows.append(
            (threads, f"{loop * threads:.2f}x", f"{scan:.2f}x", f"**{scan / loop / threads:.0%}**", f"{people:.2f}x")
        )
    header = ("Threads", "Multiply-add loop", "Reference scan", "Of the loop's gain", "`detect_people`")
    return f"{table(header, rows)}\n\n{setting(cpu_name())}"
