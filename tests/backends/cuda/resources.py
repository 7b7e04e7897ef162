"""The resources that NVRTC allocates to each kernel.

`python -m tests.backends.cuda.resources [sm_90]` prints them, without a GPU.
"""

import re
import sys
from typing import NamedTuple

from gpuforest.backends.cuda.launch_config import THREADS
from gpuforest.backends.cuda.source import COMPILER_OPTIONS, PROGRAMS, read_source

# Threads and bytes of shared memory on one multiprocessor, and the bytes that the driver adds to a block.
ARCHITECTURES = {
    "sm_75": (1024, 64 << 10, 0),
    "sm_80": (2048, 164 << 10, 1024),
    "sm_90": (2048, 228 << 10, 1024),
}
REGISTERS = 65_536


class Usage(NamedTuple):
    registers: int
    shared_bytes: int
    local_bytes: int
    """The stack frame, which holds spilled registers and arrays that could not stay in registers."""

    def compute_occupancy(self, architecture):
        threads, shared_bytes, reserved = ARCHITECTURES[architecture]
        n_blocks = min(
            threads // THREADS,
            REGISTERS // (-(-self.registers // 8) * 8 * THREADS),
            shared_bytes // max(1, self.shared_bytes + reserved),
        )
        return n_blocks * THREADS / threads


def compile_program(architecture, source):
    """Each kernel's `Usage`, with the options that CuPy would use."""
    from cuda.bindings import nvrtc

    # A compilation that comes from the driver's cache reports nothing.
    options = [*COMPILER_OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v", "--no-cache"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"program.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    buffer = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, buffer)
    nvrtc.nvrtcDestroyProgram(program)
    log = buffer.decode()
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS or "warning" in log:
        raise RuntimeError(log)

    def find_number(pattern, report):
        return int(match[1]) if (match := re.search(pattern, report)) else 0

    return {
        report.partition("'")[0]: Usage(
            find_number(r"Used (\d+) registers", report),
            find_number(r"(\d+) bytes smem", report),
            find_number(r"(\d+) bytes stack frame", report),
        )
        for report in log.split("Compiling entry function '")[1:]
    }


if __name__ == "__main__":
    architecture = sys.argv[1] if len(sys.argv) > 1 else "sm_90"
    print("| Kernel | Registers | Shared bytes | Local bytes | Occupancy |\n|---|--:|--:|--:|--:|")
    for name in PROGRAMS:
        for kernel, usage in reversed(compile_program(architecture, read_source(name)).items()):
            print(f"| `{kernel}` | {' | '.join(map(str, usage))} | {usage.compute_occupancy(architecture):.0%} |")
