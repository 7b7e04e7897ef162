// Boosting's kernels: one for each phase, and one that runs all phases with a single block for each tree.
#include "boosting_histograms.cuh"
#include "boosting_leaves.cuh"
#include "boosting_rows.cuh"
#include "boosting_splits.cuh"
#include "boosting_waves.cuh"

// Once for each table. A thread per (training row, group).
KERNEL(4) pack_bins(Grower grower) {
  const i64 row = get_global_index();
  if (row >= grower.n_training_rows) return;
  u64 packed = 0;
  for (int i = 0, feature = blockIdx.y * GROUP_FEATURES; i < GROUP_FEATURES; ++i, ++feature) {
    if (feature >= grower.n_features) break;
    const int bin = min(int(grower.X_binned[feature * grower.n_rows + row]), MISSING_BIN_8);
    packed |= u64(BinEvaluator::get_position(bin)) << 8 * i;
  }
  grower.packed_bins[row * grower.n_groups + blockIdx.y] = packed;
}

KERNEL(4) find_scales(Grower grower, Round round) { find_max_magnitudes({grower, round}); }

KERNEL(4) start_trees(Grower grower, Round round) { start_tree({grower, round}); }

KERNEL(3) partition_wave(Grower grower, Round round) {
  const Tree tree = {grower, round};
  if (!tree.get_state().is_finished) partition_rows(tree);
}

KERNEL(3) build_wave_histograms(Grower grower, Round round) {
  const Tree tree = {grower, round};
  if (!tree.get_state().is_finished) build_histograms(tree);
}

KERNEL(2) evaluate_wave(Grower grower, Round round) {
  const Tree tree = {grower, round};
  if (tree.get_state().is_finished) return;
  evaluate_splits(tree);
  if (tree.is_last_block()) plan_wave(tree);
}

KERNEL(4) finish_trees(Grower grower, Round round, int n_output_leaves) {
  assign_leaves({grower, round});
  sum_by_leaf({grower, round}, n_output_leaves);
}

KERNEL(2) grow_whole_trees(Grower grower, Round round, int n_output_leaves) {
  const Tree tree = {grower, round};
  find_max_magnitudes(tree);
  __syncthreads();
  start_tree(tree);
  for (;;) {
    __syncthreads();
    build_histograms(tree);
    __syncthreads();
    evaluate_splits(tree);
    __syncthreads();
    plan_wave(tree);
    __syncthreads();
    if (tree.get_state().is_finished) break;
    partition_rows(tree);
  }
  assign_leaves(tree);
  sum_by_leaf(tree, n_output_leaves);
}

// After `find_scales`, for any values in place of the gradients.
KERNEL(4) sum_values_by_leaf(Grower grower, Round round, int n_output_leaves) {
  sum_by_leaf({grower, round}, n_output_leaves);
}

// A thread per row. `values` is (trees, n_output_leaves), and `scores` is (trees, rows).
KERNEL(4) add_leaf_values(Grower grower, const double* values, int n_output_leaves, double* scores) {
  if (get_global_index() >= grower.n_rows) return;
  const i64 index = blockIdx.y * grower.n_rows + get_global_index();
  scores[index] += values[i64(blockIdx.y) * n_output_leaves + grower.leaf_indices[index]];
}
