"""A fake `cupyx.scipy.special`, with the functions that gpuforest calls on device arrays."""

from types import ModuleType

import scipy.special

from tests.emulator import arrays

NAME = "cupyx.scipy.special"


def make_module():
    module = ModuleType(NAME)
    module.erfcx = lambda values: arrays.wrap(scipy.special.erfcx(arrays.unwrap(values)))
    module.log_ndtr = lambda values: arrays.wrap(scipy.special.log_ndtr(arrays.unwrap(values)))
    return module
