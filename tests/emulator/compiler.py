"""Builds CUDA source into a shared library for the host."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
VARIANT_VARIABLE = "GPUFOREST_EMULATOR"
"""Names a key of `VARIANTS`. A sanitizer also needs the rest of `make_environment(variant)`."""

# Flags for the scheduler, flags for the kernels, and the runtime to preload.
VARIANTS = {
    "plain": ([], ["-O2"], None),
    "portable": (["-DPORTABLE_FIBERS"], ["-O1"], None),
    "address": (
        ["-DSANITIZE_ADDRESS"],
        ["-O1", "-g1", "-fsanitize=address,undefined", "-fsanitize-sections=cuda_shared"],
        "libasan.so",
    ),
    "thread": (["-DSANITIZE_THREAD"], ["-O1", "-g1", "-fsanitize=thread"], "libtsan.so"),
}
COMMON_FLAGS = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-strict-aliasing"]


def get_skip_reason(variant="plain"):
    """Return why this machine cannot run a variant, or None."""
    if sys.platform != "linux" or not shutil.which("g++"):
        return "the CUDA emulator needs Linux and g++"
    runtime = VARIANTS[variant][2]
    return f"g++ has no {runtime}" if runtime and not _find_library(runtime).is_absolute() else None


def make_environment(variant):
    """For a process that is to run kernels built as `variant`."""
    variables = {**os.environ, VARIANT_VARIABLE: variant}
    if runtime := VARIANTS[variant][2]:
        variables |= {
            "LD_PRELOAD": f"{_find_library(runtime)} {_find_library('libstdc++.so')}",
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
            "UBSAN_OPTIONS": "halt_on_error=1",
            "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1",
            "OPENBLAS_NUM_THREADS": "1",
        }
    return variables


def build_library(source):
    """Return the library's path. For each kernel `k` it exports `run_k` and `sizes_of_k`."""
    scheduler_flags, kernel_flags, _ = VARIANTS[os.environ.get(VARIANT_VARIABLE, "plain")]
    scheduler = _compile((HERE / "scheduler.cpp").read_text(), ["-c", "-O2", *scheduler_flags], ".o")
    kernels = re.findall(r'^(?:KERNEL\(\d\)|extern "C" __global__ void)\s+(\w+)', source, re.MULTILINE)
    source = re.sub(r"extern __shared__ (\w+) (\w+)\[\];", r"\1* \2 = (\1*)emulator::dynamic_shared_memory();", source)
    exports = "".join(f"EXPORT_KERNEL({kernel})\n" for kernel in kernels)
    text = f'#include "intrinsics.h"\n#line 1\n{source}\n{exports}'
    return _compile(text, ["-shared", *kernel_flags, str(scheduler)], ".so")


def _compile(text, flags, suffix):
    headers = [header.read_text() for header in sorted(HERE.glob("*.h"))]
    inputs = [text, flags, COMMON_FLAGS, headers, platform.machine(), _run_gxx("--version")]
    cache = Path(tempfile.gettempdir(), f"gpuforest-emulator-{os.getuid()}")
    cache.mkdir(mode=0o700, exist_ok=True)
    if cache.stat().st_uid != os.getuid():
        raise PermissionError(f"{cache} belongs to another user")
    product = cache / (hashlib.sha256(repr(inputs).encode()).hexdigest()[:24] + suffix)
    if not product.exists():
        with tempfile.TemporaryDirectory(dir=cache) as directory:  # Other processes must not see a partial file.
            temporary = Path(directory, product.name)
            _run_gxx(*COMMON_FLAGS, f"-I{HERE}", *flags, "-o", temporary, "-xc++", "-", text=text)
            temporary.replace(product)
    return product


def _find_library(name):
    return Path(_run_gxx(f"-print-file-name={name}").strip())


def _run_gxx(*arguments, text=""):
    variables = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(["g++", *arguments], input=text, capture_output=True, text=True, env=variables)
    if done.returncode:
        raise RuntimeError(f"g++ failed:\n{done.stderr}")
    return done.stdout
