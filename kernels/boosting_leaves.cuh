// The phases that assign rows to the leaves of a finished tree, and sum over leaves exactly.
#include "boosting.cuh"

// For all rows, sampled or not. A block takes the same rows as in `sum_by_leaf`.
INLINE void assign_leaves(const Tree& tree) {
  constexpr int N = 4;  // Rows whose loads overlap.
  const Grower& grower = tree.grower;
  const Branch* branches = tree.select_state(grower.branches, grower.max_leaves);
  u16* leaf_indices = tree.select_state(grower.leaf_indices, grower.n_rows);
  const int root = tree.get_state().n_splits > 0 ? 0 : -1;
  for (i64 start = i64(blockIdx.x) * PASS_ROWS; start < grower.n_rows; start += i64(gridDim.x) * PASS_ROWS) {
    const i64 stop = min(start + PASS_ROWS, grower.n_rows);
    for (i64 first = start + threadIdx.x; first < stop; first += N * THREADS) {
      int splits[N], leaves[N] = {};
#pragma unroll
      for (int i = 0; i < N; ++i) splits[i] = first + i * THREADS < stop ? root : -1;
      for (bool is_active = root == 0; is_active;) {
        Branch current[N];
        int bins[N];
#pragma unroll
        for (int i = 0; i < N; ++i) current[i] = branches[max(splits[i], 0)];
#pragma unroll
        for (int i = 0; i < N; ++i) {
          bins[i] = splits[i] < 0 ? 0 : tree.load_bin(current[i].condition.feature, first + i * THREADS);
        }
        is_active = false;
#pragma unroll
        for (int i = 0; i < N; ++i) {
          if (splits[i] < 0) continue;
          const bool has_levels = tree.count_levels(current[i].condition.feature) > 0;
          const bool is_right = tree.goes_right(
              current[i].condition, has_levels ? &tree.get_split_level_set(splits[i]) : nullptr, bins[i]);
          if (is_right) leaves[i] = splits[i] + 1;
          splits[i] = is_right ? current[i].next_right : current[i].next_left;
          is_active |= splits[i] >= 0;
        }
      }
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (first + i * THREADS < stop) leaf_indices[first + i * THREADS] = leaves[i];
      }
    }
  }
}

// The first SHARED_LEAVES leaves are summed in shared memory, each number as two parts that cannot overflow.
constexpr int SHARED_LEAVES = 1024, LOW_BITS = 18;
static_assert((i64(PASS_ROWS) << LOW_BITS) < i64(1) << 31, "the low parts must fit an int");
static_assert(PASS_ROWS * (LEAF_SUM_UNIT >> LOW_BITS) < i64(1) << 31, "the high parts must fit an int");

struct SharedLeafSums {
  int highs[SHARED_LEAVES], lows[SHARED_LEAVES];
};

template <class GetValue>
INLINE void add_to_leaf_totals(const Tree& tree, GetValue get_value, double scale, SharedLeafSums& shared,
                               u64* totals) {
  const Grower& grower = tree.grower;
  const u16* leaf_indices = tree.select_state(grower.leaf_indices, grower.n_rows);
  const int n_shared = min(grower.max_leaves, SHARED_LEAVES);
  for (int start = blockIdx.x * PASS_ROWS; start < grower.n_training_rows; start += gridDim.x * PASS_ROWS) {
    for (int leaf = threadIdx.x; leaf < n_shared; leaf += THREADS) shared.highs[leaf] = shared.lows[leaf] = 0;
    __syncthreads();
#pragma unroll 4
    for (int row = start + threadIdx.x; row < min(start + PASS_ROWS, grower.n_training_rows);
         row += THREADS) {
      const i64 units = __double2ll_rn(get_value(row) * scale);
      const int leaf = leaf_indices[row], low = units & ((1 << LOW_BITS) - 1);
      if (!tree.is_row_sampled(row)) continue;
      if (leaf < SHARED_LEAVES) {
        atomicAdd(shared.highs + leaf, int(units >> LOW_BITS));
        if (low != 0) atomicAdd(shared.lows + leaf, low);
      } else {
        atomicAdd(totals + leaf, u64(units));
      }
    }
    __syncthreads();
    for (int leaf = threadIdx.x; leaf < n_shared; leaf += THREADS) {
      const i64 units = shared.highs[leaf] * i64(1 << LOW_BITS) + shared.lows[leaf];
      if (units != 0) atomicAdd(totals + leaf, u64(units));
    }
  }
}

// Sums the gradients, and the hessians if `hessian_sums` is not null. The outputs have `n_output_leaves`
// entries.
static INLINE void sum_by_leaf(const Tree& tree, int n_output_leaves) {
  __shared__ SharedLeafSums shared;
  const Round& round = tree.round;
  const int max_leaves = tree.grower.max_leaves;
  u64* totals = tree.select_state(tree.grower.leaf_totals, 2 * max_leaves);
  const double gradient_scale = LEAF_SUM_UNIT / tree.get_max_gradient();
  const double hessian_scale = LEAF_SUM_UNIT / tree.get_max_hessian();
  add_to_leaf_totals(tree, [&](int row) { return tree.get_gradient(row); }, gradient_scale, shared, totals);
  if (round.hessian_sums) {
    add_to_leaf_totals(
        tree, [&](int row) { return tree.get_hessian(row); }, hessian_scale, shared, totals + max_leaves);
  }
  if (!tree.is_last_block()) return;

  const auto store_sums = [&](u64* source, double scale, double* sums) {
    for (int leaf = threadIdx.x; leaf < n_output_leaves; leaf += THREADS) {
      tree.select_round(sums, n_output_leaves)[leaf] = leaf < max_leaves ? i64(source[leaf]) / scale : 0;
      if (leaf < max_leaves) source[leaf] = 0;
    }
  };
  store_sums(totals, gradient_scale, round.gradient_sums);
  if (round.hessian_sums) store_sums(totals + max_leaves, hessian_scale, round.hessian_sums);
  if (threadIdx.x == 0) tree.get_state().max_gradient_bits = tree.get_state().max_hessian_bits = 0;
}
