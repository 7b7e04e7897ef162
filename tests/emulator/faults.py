"""A correct kernel, and faults to inject into it. `python -m tests.emulator.faults NAME` runs one."""

import sys

import numpy as np

from tests.emulator.fake_cupy import cupy

SOURCE = """
extern "C" __global__ void sum_mirrored(const int* values, int* mirrored, int* total) {
  __shared__ int staged[64];
  __shared__ int block_total;
  extern __shared__ int relayed[];
  const int thread = threadIdx.x, index = blockIdx.x * 64 + thread;
  if (thread == 0) block_total = 0;
  staged[thread] = values[index];
  __syncthreads(); /* staged */
  relayed[thread] = staged[63 - thread];
  __syncwarp();
  int value = relayed[thread ^ 1];
  value = __shfl_xor_sync(0xFFFFFFFF, value, 1);
  mirrored[index] = value;
  atomicAdd(&block_total, value);
  __syncthreads(); /* summed */
  if (thread == 0) atomicAdd(total, block_total);
}
"""
FAULTS = {
    "none": ("", ""),
    "dropped barrier": ("__syncthreads(); /* staged */", ""),
    "dropped warp barrier": ("__syncwarp();", ""),
    "dirty shared memory": ("if (thread == 0) block_total = 0;", ""),
    "barrier in a branch": ("__syncthreads(); /* summed */", "if (thread < 32) __syncthreads();"),
    "shuffle in a branch": ("value = __shfl", "if (thread % 4) value = __shfl"),
    "global overrun": ("mirrored[index] =", "mirrored[index + 1] ="),
    "shared overrun": ("staged[63 - thread]", "(&staged[0])[64 - thread]"),
    "dynamic shared overrun": ("relayed[thread ^ 1]", "relayed[thread + 1]"),
    "missing atomic": ("atomicAdd(&block_total, value);", "block_total += value;"),
}


def is_result_correct(fault):
    kernel = cupy.RawModule(SOURCE.replace(*FAULTS[fault])).get_function("sum_mirrored")
    values = np.arange(8 * 64, dtype=np.int32).reshape(8, 64)
    mirrored, total = cupy.empty(values.shape, np.int32), cupy.zeros(1, np.int32)
    kernel((8,), (64,), (cupy.asarray(values), mirrored, total), shared_mem=64 * 4)
    return np.array_equal(mirrored.get(), values[:, ::-1]) and total.item() == values.sum()


if __name__ == "__main__":
    sys.exit(0 if is_result_correct(sys.argv[1]) else "wrong result")
