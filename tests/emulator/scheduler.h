// What kernels ask of the scheduler. Blocks are one-dimensional and made of whole warps.
#pragma once
#include <cstddef>
#include <cstdint>

struct dim3 {
  unsigned x, y, z;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// `line` identifies the call site, so that threads which wait at different ones are detected.
void sync_block(int line);
void sync_warp(int line);

// Every lane's value. As on a device, this orders no memory accesses.
const uint64_t* exchange(uint64_t value, int line);

void* dynamic_shared_memory();

struct Launch {
  void** arguments;
  dim3 grid;
  unsigned threads, shared_bytes, seed;
};

// Returns a description of the fault, or null.
const char* run(void (*kernel)(void**), const Launch& launch);

}  // namespace emulator
