// The phase that finds the best split of each new node. A warp takes one (node, feature).
#include "boosting.cuh"

constexpr int BINS_PER_LANE = BINS / 32;

INLINE int get_lane_bin(int i) { return get_lane_index() * BINS_PER_LANE + i; }

// Orders a feature's levels by their shrunken mean gradient, and returns the number that are not rare. Those
// come last.
INLINE int order_levels(const Histogram& histogram, int n_levels, int min_rows, u8* level_order) {
  u64 total = 0;
  i64 sum = 0;
  for (int position = get_lane_index(); position < BINS; position += 32) {
    total += histogram.counts[position];
    sum += histogram.sums[position];
  }
  total = Warp().reduce(total, Plus());
  const double prior = LEVEL_PRIOR_ROWS * (double(get_weight(total)) / get_row_count(total));
  const double mean = double(Warp().reduce(sum, Plus())) / get_weight(total);
  const auto compute_key = [&](int level) {
    const int position = BinEvaluator::get_position(level);
    const u64 count = histogram.counts[position];
    if (get_row_count(count) < min(LEVEL_PRIOR_ROWS, min_rows)) return get_infinity();
    return (i64(histogram.sums[position]) - mean * get_weight(count)) / (get_weight(count) + prior);
  };
  int n_common = 0;
  for (int first = 0; first < n_levels; first += 32) {
    const int level = first + get_lane_index();
    const double key = compute_key(level);
    int rank = 0;
    for (int first_other = 0; first_other < n_levels; first_other += 32) {
      const double lane_key = compute_key(first_other + get_lane_index());
      for (int other = first_other; other < min(first_other + 32, n_levels); ++other) {
        const double other_key = __shfl_sync(ALL_LANES, lane_key, other);
        rank += other_key < key || (other_key == key && other < level);
      }
    }
    if (level >= n_levels) continue;
    n_common += key < get_infinity();
    level_order[rank] = level;
  }
  __syncwarp();
  return Warp().reduce(n_common, Plus());
}

INLINE void subtract_histogram(Histogram& histogram, const Histogram& subtracted) {
  for (int position = get_lane_index(); position < BINS; position += 32) {
    histogram.counts[position] -= subtracted.counts[position];
    histogram.sums[position] -= subtracted.sums[position];
  }
  __syncwarp();
}

INLINE void store_level_set(const u8* levels, int n_levels, LevelSet& level_set) {
  level_set = {};
  for (int i = 0; i < n_levels; ++i) level_set.words[levels[i] / 32] |= 1u << levels[i] % 32;
}

// Loads this lane's entries, less any `subtracted`, and stores the difference. Returns the total of the
// entries that count as missing, which it replaces with 0.
template <class T>
INLINE T load_entries(u64* stored, const u64* subtracted, const int (&positions)[BINS_PER_LANE],
                      u32 missing_mask, T (&entries)[BINS_PER_LANE]) {
#pragma unroll
  for (int i = 0; i < BINS_PER_LANE; ++i)
    entries[i] = stored[positions[i]] - (subtracted ? subtracted[positions[i]] : 0);
  T missing = 0;
#pragma unroll
  for (int i = 0; i < BINS_PER_LANE; ++i) {
    if (subtracted) stored[positions[i]] = entries[i];
    if (missing_mask >> i & 1) missing += entries[i], entries[i] = 0;
  }
  return Warp().reduce(missing, Plus());
}

// The gradient sum of the left child of a numeric split. A lane reads only what it stored in `load_entries`.
INLINE i64 sum_left_gradients(const Histogram& histogram, int last_left, bool missing_left) {
  i64 sum = 0;
  for (int i = 0; i < BINS_PER_LANE; ++i) {
    const int bin = get_lane_bin(i);
    if (bin == MISSING_BIN_8 ? missing_left : bin <= last_left)
      sum += histogram.sums[BinEvaluator::get_position(bin)];
  }
  return Warp().reduce(sum, Plus());
}

INLINE void evaluate_feature(const Tree& tree, int new_node, Node& node, int feature, u8* level_order) {
  const Grower& grower = tree.grower;
  Histogram& histogram = tree.get_histogram(node.histogram_slot, feature);
  const Histogram* sibling =
      node.sibling_slot < 0 ? nullptr : &tree.get_histogram(node.sibling_slot, feature);
  const int n_levels = tree.count_levels(feature);
  const bool is_drawn = tree.is_feature_drawn(node.seed, feature);
  if (sibling && (n_levels > 0 || !is_drawn)) {  // Otherwise `load_entries` subtracts, in the same pass.
    subtract_histogram(histogram, *sibling);
    sibling = nullptr;
  }
  if (!is_drawn) return;
  const int n_present_bins =
      n_levels ? order_levels(histogram, n_levels, grower.constraints.min_samples_leaf, level_order)
               : MISSING_BIN_8;

  int positions[BINS_PER_LANE];
  u32 missing_mask = 0;
#pragma unroll
  for (int i = 0; i < BINS_PER_LANE; ++i) {
    const int bin = get_lane_bin(i), source = bin < n_levels ? level_order[bin] : bin;
    positions[i] = BinEvaluator::get_position(source);
    missing_mask |= (bin >= n_present_bins) << i;
  }
  BinEvaluator evaluator;
  u64 counts[BINS_PER_LANE];
  i64 sums[BINS_PER_LANE];
  evaluator.set_counts(counts, load_entries(histogram.counts, sibling ? sibling->counts : nullptr, positions,
                                            missing_mask, counts));
  u32 occupied_mask = 0;
#pragma unroll
  for (int i = 0; i < BINS_PER_LANE; ++i) occupied_mask |= (counts[i] != 0) << i;
  const i64 l2_weight = tree.get_l2_weight();
  const MonotonicConstraint constraint = tree.get_constraint(node, feature);
  const i64 sum = evaluator.add_output(
      sums, load_entries(histogram.sums, sibling ? sibling->sums : nullptr, positions, missing_mask, sums),
      constraint, l2_weight);

  int bin;
  ThresholdSplit<u64> best;
  const bool owns_best = evaluator.find_best_threshold(grower.constraints, MISSING_BIN_8, bin, best);
  const int last_left = Warp().reduce(owns_best ? bin : -1, Max());
  const u32 right_mask = occupied_mask & ~0u << min(max(last_left + 1 - get_lane_bin(0), 0), BINS_PER_LANE);
  const int first_right =
      Warp().reduce(right_mask ? get_lane_bin(__ffs(right_mask) - 1) : MISSING_BIN_8, Min());
  const i64 left_sum =
      constraint.sign ? sum_left_gradients(histogram, last_left, Warp().any(owns_best && best.missing_left))
                      : 0;
  if (!owns_best) return;

  const i64 left_weight = get_weight(best.left), weight = get_weight(evaluator.all);
  const double gain = complete_gain(best.gain, sum, weight, l2_weight);
  if (gain <= 0) return;
  const u16 threshold = n_levels                       ? 0
                        : first_right == MISSING_BIN_8 ? MISSING_BIN_8 - 1
                                                       : (last_left + first_right - 1) / 2;
  const bool missing_left =
      choose_default_direction(evaluator.missing != 0, best.missing_left, left_weight, weight);
  if (n_levels > 0) {  // The rare levels follow the missing values.
    const int n_right = (missing_left ? n_present_bins : n_levels) - (last_left + 1);
    store_level_set(level_order + last_left + 1, n_right, tree.get_feature_level_set(new_node, feature));
  }
  const float separator = constraint.sign
                              ? constraint.compute_separator(left_sum, sum, left_weight + l2_weight,
                                                             weight - left_weight + l2_weight)
                              : 0;
  tree.get_feature_splits(new_node)[feature] = {gain,
                                                {feature, threshold, missing_left},
                                                float(left_weight) / float(weight),
                                                get_row_count(best.left),
                                                separator};
  atomicMax(&node.best_feature_key, pack_gain_key(best.gain, feature));
}

static INLINE void evaluate_splits(const Tree& tree) {
  __shared__ u8 level_orders[WARPS][BINS];
  const TreeState& state = tree.get_state();
  const int n_features = tree.grower.n_features,
            n_tasks = (state.n_nodes - state.first_new_node) * n_features;
  for (int task = Warp().group_rank(); task < n_tasks; task += gridDim.x * WARPS) {
    const int index = task / n_features, feature = task % n_features;
    Node& node = tree.get_nodes()[state.first_new_node + index];
    if (tree.is_feature_sampled(feature) && tree.is_splittable(node.stop - node.start, node.depth)) {
      __syncwarp();  // The previous task may still be reading its order.
      evaluate_feature(tree, index, node, feature, level_orders[get_warp_index()]);
    }
  }
}
