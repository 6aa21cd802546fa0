"""Assemble every CUDA kernel for a compute capability, and check it against the limits of such a card. It needs no GPU.

Run as ``python -m tests.helpers.assemble_kernels 61``, with the simulator off and the `cuda12` extra.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import nvidia
from numba import cuda

from tests.helpers.compile_kernels import launches

PTXAS = Path(*nvidia.__path__[:1], "cuda_nvcc", "bin", "ptxas")
MOST_SHARED_BYTES, MOST_REGISTERS = 48 << 10, 64 << 10  # of a block. The assembler itself checks the parameters' size


def main(architecture):
    capability, spilling = divmod(architecture, 10), set()
    for (kernel, signature), threads in (launched := launches(capability)).items():
        name = f"{kernel.function.__module__}.{kernel.function.__name__}"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(cuda.compile_ptx(kernel.function, signature, cc=capability)[0])
            cap = [f"-maxrregcount={kernel.most_registers}"] if kernel.most_registers else []
            command = [PTXAS, "-v", f"-arch=sm_{architecture}", *cap, "kernel.ptx"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert not done.returncode, (name, done.stderr)
        registers, shared, spilled = (
            max(map(int, re.findall(rf"(\d+) {what}", done.stderr)), default=0)
            for what in ("registers", "bytes smem", "bytes spill stores")
        )
        assert 0 < -(-registers // 8) * 8 * threads <= MOST_REGISTERS, (name, registers, threads)
        assert shared <= MOST_SHARED_BYTES, (name, shared)
        spilling |= {kernel.function.__name__} if spilled else set()
    print(f"sm_{architecture}: {len(launched)} variants are within the limits. These spill: {sorted(spilling)}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
