// The part of CUDA C++ that the kernels use, for a host compiler. Warp calls take the full mask only.
#pragma once
#include <math.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "scheduler.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section("cuda_shared")))

namespace emulator {

template <class To, class From>
To reinterpret(From value) {
  To result{};
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

inline int lane() { return threadIdx.x % 32; }

inline void require_full(unsigned mask) {
  if (mask != 0xFFFFFFFF) __builtin_trap();
}

// A source outside the warp gives the caller's own value.
template <class T>
T read_lane(unsigned mask, T value, int source, int line) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4);
  require_full(mask);
  const uint64_t* values = exchange(reinterpret<uint64_t>(value), line);
  return 0 <= source && source < 32 ? reinterpret<T>(values[source]) : value;
}

template <class T, class Update>
T update_atomically(T* address, Update update) {
  T old, updated;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do updated = update(old);
  while (!__atomic_compare_exchange(address, &old, &updated, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<Parameters*>(arguments[I])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<Parameters...>{});
}

// The size of each parameter, then 0.
template <class... Parameters>
const int* parameter_sizes(void (*)(Parameters...)) {
  static const int sizes[] = {sizeof(Parameters)..., 0};
  return sizes;
}

}  // namespace emulator

#define EXPORT_KERNEL(kernel)                                                                        \
  extern "C" __attribute__((visibility("default"))) const int* sizes_of_##kernel() {                 \
    return emulator::parameter_sizes(kernel);                                                        \
  }                                                                                                  \
  extern "C" __attribute__((visibility("default"))) const char* run_##kernel(emulator::Launch* it) { \
    return emulator::run([](void** arguments) { emulator::call(kernel, arguments); }, *it);          \
  }

inline void __syncthreads(int line = __builtin_LINE()) { emulator::sync_block(line); }

inline void __syncwarp(unsigned mask = 0xFFFFFFFF, int line = __builtin_LINE()) {
  emulator::require_full(mask);
  emulator::sync_warp(line);
}

#define __shfl_sync(mask, value, source) emulator::read_lane(mask, value, (source) & 31, __LINE__)
#define __shfl_up_sync(mask, value, by) emulator::read_lane(mask, value, emulator::lane() - (by), __LINE__)
#define __shfl_xor_sync(mask, value, by) emulator::read_lane(mask, value, emulator::lane() ^ (by), __LINE__)

inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  emulator::require_full(mask);
  const uint64_t* votes = emulator::exchange(uint64_t(vote) << emulator::lane(), line);
  return [votes]() __attribute__((no_sanitize("address", "thread", "undefined"))) {
    uint64_t ballot = 0;
    for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane];
    return unsigned(ballot);
  }();
}

inline void __threadfence() {}  // Blocks run one after another.

#define __any_sync(mask, vote) (__ballot_sync(mask, vote) != 0)

// Only the overloads that a device has.
inline int atomicAdd(int* address, int value) { return __atomic_fetch_add(address, value, __ATOMIC_RELAXED); }
inline unsigned atomicAdd(unsigned* address, unsigned value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}
inline unsigned long long atomicAdd(unsigned long long* address, unsigned long long value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}
inline double atomicAdd(double* address, double value) {
  return emulator::update_atomically(address, [=](double old) { return old + value; });
}
inline unsigned atomicOr(unsigned* address, unsigned value) {
  return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
}
inline unsigned long long atomicOr(unsigned long long* address, unsigned long long value) {
  return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
}
inline unsigned atomicMax(unsigned* address, unsigned value) {
  return emulator::update_atomically(address, [=](unsigned old) { return old > value ? old : value; });
}
inline unsigned long long atomicMax(unsigned long long* address, unsigned long long value) {
  return emulator::update_atomically(address, [=](unsigned long long old) { return old > value ? old : value; });
}

template <class T>
T __ldg(const T* address) {
  return *address;
}
template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __double2int_rn(double value) { return int(llrint(value)); }
inline long long __double2ll_rn(double value) { return llrint(value); }
inline unsigned __float_as_uint(float value) { return emulator::reinterpret<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return emulator::reinterpret<float>(bits); }
inline long long __double_as_longlong(double value) { return emulator::reinterpret<long long>(value); }
inline double __longlong_as_double(long long bits) { return emulator::reinterpret<double>(bits); }
