"""Classifies the exceptions that CuPy raises."""

import re

_OUT_OF_MEMORY_STATUS = re.compile("cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|_STATUS_ALLOC_FAILED")


def is_out_of_memory(error: BaseException) -> bool:
    """CuPy's pool and sorts raise `MemoryError`. The runtime, the driver and each library have a type of their own."""
    if isinstance(error, RuntimeError):
        return bool(_OUT_OF_MEMORY_STATUS.search(str(error)))
    return isinstance(error, MemoryError)
