"""The source of the kernels, concatenated into programs together with the constants that Python defines."""

import functools
import re
from pathlib import Path

from gpuforest.backends import constants
from gpuforest.backends.cuda import launch_config
from gpuforest.data import bin_edges
from gpuforest.trees import layout

PROGRAMS = ("binning", "forest", "predict", "contributions", "neighbors", "boosting")
"""A program is the `.cu` files with its prefix. Each compiles on first use."""
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")
"""A fused multiply-add rounds once where the CPU backend rounds twice, and that can change a split."""


def get_kernel_directory() -> Path:
    """Inside this package in a wheel, and at the top of a checkout."""
    package = Path(__file__).resolve().parent
    return package / "kernels" if (package / "kernels").is_dir() else package.parents[2] / "kernels"


@functools.cache
def read_source(program: str) -> str:
    """Return one string, since CuPy's cache of compiled code does not detect changes to included files."""
    directory, included = get_kernel_directory(), set()

    def expand_includes(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate((directory / name).read_text().splitlines(), 1):
            header = re.fullmatch(r'#include "(.+)"', line)
            lines.append(f'{expand_includes(header[1])}\n#line {number + 1} "{name}"' if header else line)
        return "\n".join(lines)

    files = sorted(path.name for path in directory.glob(f"{program}*.cu"))
    if not files:
        raise FileNotFoundError(f"The CUDA kernels are missing from {directory}. Reinstall gpuforest.")
    macros = {
        name: value
        for module in (constants, launch_config, bin_edges, layout)
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, int | float)
    }
    return "\n".join(
        [*(f"#define {name} {value!r}" for name, value in macros.items()), *map(expand_includes, files), ""]
    )
