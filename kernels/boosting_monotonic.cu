// Clips the leaf values of finished trees, as `BoostingGrower.clip_leaf_values` describes.
#include "boosting.cuh"

// Stored at the subtree's leftmost leaf. The other fields describe the split that created that leaf.
struct SubtreeValues {
  double sum, weight, low, high, separator;
  int left_leaf, sign;
};

INLINE double choose_separator(const SubtreeValues& lower, const SubtreeValues& upper) {
  const double lower_mean = lower.sum / lower.weight, upper_mean = upper.sum / upper.weight;
  const double separator = lower_mean <= upper_mean ? (lower_mean + upper_mean) / 2
                                                    : (lower.sum + upper.sum) / (lower.weight + upper.weight);
  return ValueBounds<double>{Min()(lower.high, upper.low), Max()(lower.high, upper.low)}.clip(separator);
}

// Replaces each leaf's `low` and `high` with its bounds.
INLINE void find_leaf_bounds(SubtreeValues* subtrees, int n_leaves) {
  for (int leaf = n_leaves - 1; leaf > 0; --leaf) {
    const SubtreeValues right = subtrees[leaf];
    SubtreeValues left = subtrees[right.left_leaf];
    if (right.sign)
      subtrees[leaf].separator =
          right.sign > 0 ? choose_separator(left, right) : choose_separator(right, left);
    left.sum += right.sum, left.weight += right.weight;
    left.low = Min()(left.low, right.low), left.high = Max()(left.high, right.high);
    subtrees[right.left_leaf] = left;
  }
  subtrees[0].low = -get_infinity(), subtrees[0].high = get_infinity();
  for (int leaf = 1; leaf < n_leaves; ++leaf) {
    SubtreeValues &right = subtrees[leaf], &left = subtrees[right.left_leaf];
    const ValueBounds<double> bounds = {left.low, left.high};
    const double separator = bounds.clip(right.separator);
    const auto left_bounds = bounds.select_child(false, right.sign, separator),
               right_bounds = bounds.select_child(true, right.sign, separator);
    left.low = left_bounds.low, left.high = left_bounds.high;
    right.low = right_bounds.low, right.high = right_bounds.high;
  }
}

// A block per tree. One thread visits the splits, in shared memory if they fit, and otherwise in `scratch`.
KERNEL(4) clip_leaf_values(Grower grower, Round round, const double* weights, double* values,
                           int n_output_leaves, SubtreeValues* scratch) {
  __shared__ SubtreeValues shared_subtrees[THREADS];
  const Tree tree = {grower, round};
  const SplitRecord* splits = tree.select_round(round.splits, grower.max_leaves - 1);
  const int n_leaves = tree.get_state().n_splits + 1;
  SubtreeValues* subtrees =
      n_leaves <= THREADS ? shared_subtrees : tree.select_round(scratch, grower.max_leaves);
  weights = tree.select_round(weights, n_output_leaves), values = tree.select_round(values, n_output_leaves);
  for (int leaf = threadIdx.x; leaf < n_leaves; leaf += THREADS) {
    const double value = values[leaf], weight = Max()(weights[leaf], MIN_RANGE);
    const SplitRecord split = leaf ? splits[leaf - 1] : SplitRecord{};
    subtrees[leaf] = {
        value * weight, weight, value, value, 0, split.leaf, grower.monotonic_signs[split.feature]};
  }
  __syncthreads();
  if (threadIdx.x == 0) find_leaf_bounds(subtrees, n_leaves);
  __syncthreads();
  for (int leaf = threadIdx.x; leaf < n_leaves; leaf += THREADS) {
    values[leaf] = ValueBounds<double>{subtrees[leaf].low, subtrees[leaf].high}.clip(values[leaf]);
  }
}
