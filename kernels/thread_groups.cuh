// Groups of threads that share one task. Code that is a template on its group serves tasks of every size.
// All threads of a group must make the same calls, and all of them receive the result.
#include "common.cuh"

struct Min {
  template <class T>
  INLINE T operator()(T a, T b) const {
    return b < a ? b : a;
  }
};

struct Max {
  template <class T>
  INLINE T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

struct Plus {
  template <class T>
  INLINE T operator()(T a, T b) const {
    return a + b;
  }
};

struct BitwiseOr {
  template <class T>
  INLINE T operator()(T a, T b) const {
    return a | b;
  }
};

template <class T>
struct Scan {
  T before, total;  // The sums over the threads of lower rank, and over all threads.
};

struct Warp {
  static constexpr int SIZE = 32;

  INLINE int size() const { return SIZE; }
  INLINE int thread_rank() const { return get_lane_index(); }
  INLINE i64 group_rank() const { return get_global_index() / SIZE; }
  INLINE void sync() const { __syncwarp(); }
  INLINE bool any(bool vote) const { return __any_sync(ALL_LANES, vote); }

  template <class T, class Combine>
  INLINE T reduce(T value, Combine combine) const {
#pragma unroll
    for (int step = 1; step < SIZE; step *= 2) {
      value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    }
    return value;
  }

  template <class T>
  INLINE Scan<T> scan(T value) const {
    T running = value;
#pragma unroll
    for (int step = 1; step < SIZE; step *= 2) {
      const T lower = __shfl_up_sync(ALL_LANES, running, step);
      if (thread_rank() >= step) running += lower;
    }
    return {running - value, __shfl_sync(ALL_LANES, running, SIZE - 1)};
  }
};

// One word for each warp, shared by all instantiations of Block's templates.
static __device__ void* get_block_scratch() {
  __shared__ u64 words[WARPS];
  return words;
}

struct Block {
  static constexpr int SIZE = THREADS;

  INLINE int size() const { return SIZE; }
  INLINE int thread_rank() const { return threadIdx.x; }
  INLINE void sync() const { __syncthreads(); }
  INLINE bool any(bool vote) const { return combine_warps(int(Warp().any(vote)), BitwiseOr()); }

  template <class T, class Combine>
  INLINE T reduce(T value, Combine combine) const {
    return combine_warps(Warp().reduce(value, combine), combine);
  }

  template <class T>
  INLINE Scan<T> scan(T value) const {
    const Scan<T> in_warp = Warp().scan(value);
    const T* totals = share_warp_values(in_warp.total);
    Scan<T> result = {in_warp.before, 0};
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
      if (warp < get_warp_index()) result.before += totals[warp];
      result.total += totals[warp];
    }
    sync();
    return result;
  }

  // The value of thread 0.
  template <class T>
  INLINE T broadcast(T value) const {
    const T result = share_warp_values(value)[0];
    sync();
    return result;
  }

  // True in the last of `n_blocks` blocks to call this, which then sees the global writes of all the others.
  // No block waits. `n_arrived` starts at 0, and is left at 0.
  INLINE bool arrive_last(int* n_arrived, int n_blocks) const {
    sync();
    int is_last = n_blocks == 1;
    if (threadIdx.x == 0 && !is_last) {
      __threadfence();
      is_last = atomicAdd(n_arrived, 1) == n_blocks - 1;
      if (is_last) *n_arrived = 0;
      __threadfence();
    }
    return broadcast(is_last);
  }

 private:
  template <class T>
  INLINE const T* share_warp_values(T warp_value) const {
    T* values = static_cast<T*>(get_block_scratch());
    if (get_lane_index() == 0) values[get_warp_index()] = warp_value;
    sync();
    return values;
  }

  template <class T, class Combine>
  INLINE T combine_warps(T warp_value, Combine combine) const {
    const T* values = share_warp_values(warp_value);
    T result = values[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) result = combine(result, values[warp]);
    sync();
    return result;
  }
};

// A range of consecutive lanes. The ranges of a warp execute together, so the whole warp makes every call;
// an idle lane is an empty range.
struct LaneRange {
  int first_lane, n_lanes, max_lanes;

  INLINE LaneRange(int first_lane, int n_lanes)
      : first_lane(first_lane), n_lanes(n_lanes), max_lanes(Warp().reduce(n_lanes, Max())) {}

  INLINE int size() const { return n_lanes; }
  INLINE int thread_rank() const { return get_lane_index() - first_lane; }

  // Bit `i` is the vote of the thread of rank `i`.
  INLINE u32 ballot(bool vote) const {
    return __ballot_sync(ALL_LANES, vote) >> first_lane & ((u64(1) << n_lanes) - 1);
  }

  template <class T, class Combine>
  INLINE T reduce(T value, Combine combine) const {
    for (int step = 1; step < max_lanes; step *= 2) {
      const T higher = __shfl_sync(ALL_LANES, value, get_lane_index() + step);
      if (thread_rank() + step < n_lanes) value = combine(value, higher);
    }
    return __shfl_sync(ALL_LANES, value, first_lane);
  }
};
