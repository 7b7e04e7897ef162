// Types and helpers for every kernel. The host defines the upper-case constants that are not defined here.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// Every kernel runs in blocks of THREADS threads. The minimum number of resident blocks sets its register
// limit: without one, the compiler spills registers to fit more blocks.
#define KERNEL(min_blocks) extern "C" __global__ void __launch_bounds__(THREADS, min_blocks)
#define INLINE __device__ __forceinline__

constexpr u32 ALL_LANES = 0xFFFFFFFF;
constexpr int WARPS = THREADS / 32;

INLINE int get_lane_index() { return threadIdx.x % 32; }
INLINE int get_warp_index() { return threadIdx.x / 32; }
INLINE i64 get_global_index() { return i64(blockIdx.x) * THREADS + threadIdx.x; }
INLINE double get_infinity() { return __longlong_as_double(0x7FF0000000000000); }

INLINE int divide_up(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

// The first index in [start, stop) that satisfies a monotonic `predicate`, or else `stop`.
template <class Predicate>
INLINE int find_first(int start, int stop, Predicate predicate) {
  while (start < stop) {
    const int middle = start + (stop - start) / 2;
    if (predicate(middle)) stop = middle;
    else start = middle + 1;
  }
  return start;
}

// gpuforest.utils.hashing.draw_uint64
INLINE u64 draw_uint64(u64 seed, u64 index) {
  u64 state = seed + index * 0x9E3779B97F4A7C15;
  state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9;
  state = (state ^ state >> 27) * 0x94D049BB133111EB;
  return state ^ state >> 31;
}

// Scales 32 random bits to [0, limit).
INLINE int scale_to_range(u32 bits, int limit) { return u64(bits) * limit >> 32; }

// Maps the levels of one feature to the bins that one tree assigns them. For a numeric feature it is the
// identity.
struct LevelBins {
  const u16* bins;
  int n_levels;

  INLINE LevelBins(const i64* level_starts, const u16* tree_level_bins, int feature) {
    const i64 start = __ldg(level_starts + feature);
    bins = tree_level_bins + start;
    n_levels = __ldg(level_starts + feature + 1) - start;
  }

  INLINE int operator()(int bin) const {
    return n_levels == 0 ? bin : bin < n_levels ? bins[bin] : MISSING_BIN_16;
  }
};
