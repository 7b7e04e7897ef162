// The state of a batch of growing trees.
//
// The bags of all trees are concatenated in one array of samples, and a node is a range of positions in it.
// Partitions are stable, so the position where a split's right child starts identifies that split. Splits are
// recorded there, in any order, and a prefix sum over positions numbers them afterwards.
//
// The size of a node decides which threads split it: several blocks for a large node, one for each segment of
// its range; a warp for a medium node; and a part of a warp for a small node.
#include "packed_node.cuh"
#include "split_evaluator.cuh"

struct alignas(8) Sample {
  int row;
  float weight;
};

struct Node {
  u64 seed;
  int tree, start, stop, depth;
  int dense_index;  // Its index if each position were a leaf: 2 * stop - 1 for a left child, else 2 * start.
  int first_segment;   // Of a large node, among those of its level.
  int histogram_slot;  // Of a node with several segments.
};

struct alignas(16) Split {
  int dense_index, feature;
  u32 condition;
  float left_fraction;
};

// The inputs that all batches share.
struct Job {
  const u16* bins;        // (rows, features), so that the features drawn for a row share sectors.
  const double* targets;  // Null for classes.
  const int* labels;      // Null otherwise.
  const int* blocks;
  const double* weights;
  const i64* level_starts;
  const int* feature_permutations;
  const int* monotonic_signs;  // Null if all are 0. See ForestParams.
  double sample_fraction, monotonic_gain_factor;
  i64 n_rows, n_blocks, n_levels;
  int n_features, n_outputs, n_permutations, max_features, max_depth, segment_rows;
  int min_samples_split;  // At least twice `min_samples_leaf`.
  SplitConstraints constraints;
  bool random_thresholds;
};

struct Batch {
  const u16* level_bins;
  u32* counts;  // By position: the packed count, as its current node quantized it.
  int* sums;    // Likewise the weighted targets, (outputs, positions). For classes one row, of labels.
  Split* splits;
  bool* starts_leaf;  // Not set for position 0, so that the prefix sum is the leaf's index.
  double* gains;      // (trees, copies, features). The copies reduce contention.
  double* bounds;     // With monotonic constraints: the ValueBounds of the node that starts at each position.
  const double* min_leaf_weights;  // (trees). Null if all are 0.
  i64 n_positions;
  int n_gain_copies;
};

INLINE ValueBounds<double>& get_bounds(const Batch& batch, int position) {
  return reinterpret_cast<ValueBounds<double>*>(batch.bounds)[position];
}

// A kernel that has no registers to spare exists once for each kind of job.
enum JobKind { CLASSES, TARGETS, MONOTONIC_TARGET };

// Lets the compiler omit the code that `kind` does not use.
INLINE void specialize_arguments(JobKind kind, Job& job, Batch& batch) {
  if (kind != CLASSES) job.labels = nullptr;
  else if (!job.labels) __builtin_unreachable();
  if (kind == MONOTONIC_TARGET) job.n_outputs = 1;
  else job.monotonic_signs = nullptr, batch.bounds = nullptr;
}

struct WorkListSizes {
  int n_large, n_medium, n_small, n_segments, n_histogram_slots;
};

// The nodes of the next level.
struct WorkLists {
  Node* large;
  Node* medium;
  Node* small;
  WorkListSizes* sizes;
};

// One work list of the current level. It writes each of its ranges to `next_samples`, and leaves a finished
// range in `samples` as well, so that the two arrays can be swapped at each level.
struct Level {
  const Node* nodes;
  Sample* samples;
  Sample* next_samples;
  int n_nodes;
};

// The classes that occur in a node, or else all targets.
struct OutputSet {
  u64 bits;  // Bit `output % 64` is clear only if that output does not occur.
  int first, last;
};

INLINE bool may_contain(OutputSet outputs, int output) { return outputs.bits >> output % 64 & 1; }

struct NodeSummary {
  double gain_scale;  // Converts a gain over the node's quantized weight to weighted squared error.
  OutputSet outputs;
  bool is_pure;
  double center, step;  // A quantized mean `m` of the first target stands for `center + m * step`.
  float low, high;      // The node's bounds, in those units.
  i64 min_leaf_weight;  // Quantized.
};

INLINE MonotonicConstraint get_constraint(const Job& job, const NodeSummary& summary, int feature) {
  if (!job.monotonic_signs) return MonotonicConstraint::make_inactive();
  return {__ldg(job.monotonic_signs + feature), {summary.low, summary.high}};
}

// The quantized targets of a split's left child, and of its node. Only monotonic constraints need them.
struct TargetSums {
  i64 left, all;
};

template <class Group>
INLINE TargetSums merge_sums(Group group, TargetSums sums) {
  return {group.reduce(sums.left, Plus()), group.reduce(sums.all, Plus())};
}

template <class Group, class GoesLeft>
INLINE TargetSums sum_targets(Group group, const Batch& batch, int start, int stop, GoesLeft goes_left) {
  TargetSums sums = {};
  if (!batch.bounds) return sums;
  for (int position = start + group.thread_rank(); position < stop; position += group.size()) {
    sums.all += batch.sums[position];
    if (goes_left(position)) sums.left += batch.sums[position];
  }
  return merge_sums(group, sums);
}

// The best threshold of one drawn feature.
struct FeatureSplit {
  i64 left_weight, weight;
  float gain;
  int feature;  // -1 if the node has too few features that vary.
  int threshold, left_rows;
  bool any_missing, missing_left;
};

// One feature, with its levels mapped as in one tree.
struct Column {
  const u16* bins;
  int stride;
  LevelBins level_bins;

  INLINE Column(const Job& job, const Batch& batch, int tree, int feature)
      : bins(job.bins + feature),
        stride(job.n_features),
        level_bins(job.level_starts, batch.level_bins + tree * job.n_levels, feature) {}

  INLINE int operator[](int row) const { return level_bins(__ldg(bins + i64(row) * stride)); }
};

// The order in which a node draws features.
struct FeatureOrder {
  const int* permutation;
  int first, n_features;

  INLINE FeatureOrder(const Job& job, u64 seed)
      : permutation(job.feature_permutations +
                    i64(scale_to_range(seed >> 32, job.n_permutations)) * job.n_features),
        first(scale_to_range(seed, job.n_features)),
        n_features(job.n_features) {}

  INLINE int operator[](int i) const {
    return __ldg(permutation + first + i - (first + i < n_features ? 0 : n_features));
  }
};

// The lowest and highest bins that are not missing.
struct BinRange {
  int low, high;
};

INLINE BinRange make_empty_range() { return {MISSING_BIN_16, -1}; }

INLINE void include_bin(BinRange& range, int bin) {
  range.low = min(range.low, bin);
  range.high = max(range.high, bin == MISSING_BIN_16 ? -1 : bin);
}

template <class Group>
INLINE BinRange merge_ranges(Group group, BinRange range) {
  return {group.reduce(range.low, Min()), group.reduce(range.high, Max())};
}

INLINE int draw_threshold(BinRange range, u64 seed, int feature) {
  return range.low + scale_to_range(draw_uint64(seed, 3 + feature) >> 32, range.high - range.low);
}

// The occupied bins nearest to a threshold on either side.
struct ThresholdGap {
  int last_left, first_right;
};

INLINE ThresholdGap make_empty_gap() { return {-1, MISSING_BIN_16}; }

INLINE void include_bin(ThresholdGap& gap, int bin, int threshold) {
  if (bin <= threshold) gap.last_left = max(gap.last_left, bin);
  else gap.first_right = min(gap.first_right, bin);
}

template <class Group>
INLINE ThresholdGap merge_gaps(Group group, ThresholdGap gap) {
  return {group.reduce(gap.last_left, Max()), group.reduce(gap.first_right, Min())};
}

INLINE bool is_splittable(const Job& job, const Node& node) {
  return node.stop - node.start >= job.min_samples_split && node.depth < job.max_depth;
}

INLINE bool goes_left(int bin, int threshold, bool missing_left) {
  return bin == MISSING_BIN_16 ? missing_left : bin <= threshold;
}

INLINE Node make_child(const Node& node, int boundary, bool is_left) {
  return {draw_uint64(node.seed, is_left ? 1 : 2), node.tree,      is_left ? node.start : boundary,
          is_left ? boundary : node.stop,          node.depth + 1, 2 * boundary - is_left};
}

INLINE int count_segments(const Job& job, const Node& node) {
  return divide_up(node.stop - node.start, job.segment_rows);
}

INLINE void enqueue_node(const Job& job, const WorkLists& lists, Node node) {
  const int n_rows = node.stop - node.start;
  if (n_rows > MAX_WARP_ROWS) {
    node.first_segment = atomicAdd(&lists.sizes->n_segments, count_segments(job, node));
    if (n_rows > job.segment_rows) node.histogram_slot = atomicAdd(&lists.sizes->n_histogram_slots, 1);
    lists.large[atomicAdd(&lists.sizes->n_large, 1)] = node;
  } else if (n_rows > MAX_EXACT_ROWS) {
    lists.medium[atomicAdd(&lists.sizes->n_medium, 1)] = node;
  } else {
    lists.small[atomicAdd(&lists.sizes->n_small, 1)] = node;
  }
}

INLINE void store_child_bounds(const Job& job, const Batch& batch, const Node& node,
                               const NodeSummary& summary, const FeatureSplit& best, TargetSums sums) {
  const MonotonicConstraint constraint = get_constraint(job, summary, best.feature);
  const float midpoint =
      constraint.compute_separator(sums.left, sums.all, best.left_weight, best.weight - best.left_weight);
  const ValueBounds<double> bounds = get_bounds(batch, node.start);
  const double separator = bounds.clip(summary.center + midpoint * summary.step);
  get_bounds(batch, node.start) = bounds.select_child(false, constraint.sign, separator);
  get_bounds(batch, node.start + best.left_rows) = bounds.select_child(true, constraint.sign, separator);
}

INLINE void record_split(const Job& job, const Batch& batch, const Node& node, const NodeSummary& summary,
                         const FeatureSplit& best, ThresholdGap gap, TargetSums sums) {
  if (batch.bounds) store_child_bounds(job, batch, node, summary, best, sums);
  const int midpoint = (gap.last_left + gap.first_right - 1) / 2;
  const int threshold = gap.first_right == MISSING_BIN_16 ? MISSING_BIN_16 - 1
                        : job.random_thresholds           ? best.threshold
                                                          : midpoint;
  const bool missing_left =
      choose_default_direction(best.any_missing, best.missing_left, best.left_weight, best.weight);
  const int boundary = node.start + best.left_rows;
  batch.starts_leaf[boundary] = true;
  batch.splits[boundary] = {node.dense_index, best.feature, pack_condition(threshold, missing_left),
                            float(best.left_weight) / float(best.weight)};
  const i64 copy = i64(node.tree) * batch.n_gain_copies + boundary % batch.n_gain_copies;
  atomicAdd(batch.gains + copy * job.n_features + best.feature, best.gain * summary.gain_scale / best.weight);
}
