// One warp finishes the subtree under a small node. A lane represents one position, and evaluates the
// threshold at that sample's own bin. All nodes of one depth are split together, each by its own range of
// lanes.
#include "forest_quantize.cuh"

static_assert(MAX_EXACT_ROWS == 32, "a small node has one lane for each row");

struct alignas(16) LaneSample {
  int bin;
  u32 count;
  int value;  // The label, or the quantized first target.
};

// A FeatureSplit in fewer registers.
struct LaneSplit {
  float gain;
  int feature;
  u32 left_count, count;
  u32 threshold : 16, any_missing : 1, missing_left : 1;

  INLINE FeatureSplit expand() const {
    return {
        get_weight(left_count), get_weight(count), gain, feature, int(threshold), get_row_count(left_count),
        bool(any_missing),      bool(missing_left)};
  }
};

template <class T>
INLINE void add_to_sums(PartialSums<T>& sums, T amount, int bin, int threshold) {
  sums.all += amount;
  if (bin <= threshold) sums.below += amount;
  if (bin == MISSING_BIN_16) sums.missing += amount;
}

// Evaluates this lane's threshold on one feature. Returns false if the feature is constant.
INLINE bool evaluate_feature(const Job& job, const Batch& batch, const Node& node, const NodeSummary& summary,
                             int feature, const LaneSample* samples, int own_bin, LaneSplit& split) {
  const int n_rows = node.stop - node.start;
  const OutputSet outputs = summary.outputs;
  int threshold = own_bin;
  if (job.random_thresholds) {
    BinRange range = make_empty_range();
    for (int i = 0; i < n_rows; ++i) include_bin(range, samples[i].bin);
    threshold = range.low <= range.high ? draw_threshold(range, node.seed, feature) : MISSING_BIN_16;
  }
  const auto get_class_weight = [](LaneSample sample, int label) {
    return sample.value == label ? get_weight(sample.count) : 0;
  };
  bool varies = false;
  PartialSums<u32> counts = {};
  PartialSums<int> sums = {};
#pragma unroll 2
  for (int i = 0; i < n_rows; ++i) {
    const LaneSample sample = samples[i];
    varies |= sample.bin != own_bin;
    add_to_sums(counts, sample.count, sample.bin, threshold);
    add_to_sums(sums, job.labels ? get_class_weight(sample, outputs.first) : sample.value, sample.bin,
                threshold);
  }
  split.gain = NO_GAIN;
  if (!varies || threshold == MISSING_BIN_16) return varies;

  SplitEvaluator evaluator;
  const MonotonicConstraint constraint = get_constraint(job, summary, feature);
  if (constraint.is_active())
    evaluator.add_output(counts, sums, ConstrainedGain(constraint, sums.all, get_weight(counts.all)));
  else evaluator.add_output(counts, sums);
  for (int output = outputs.first + 1; output <= outputs.last; ++output) {
    if (!may_contain(outputs, output)) continue;
    sums = {};
#pragma unroll 2
    for (int i = 0; i < n_rows; ++i) {
      const int amount = job.labels ? get_class_weight(samples[i], output)
                                    : batch.sums[output * batch.n_positions + node.start + i];
      add_to_sums(sums, amount, samples[i].bin, threshold);
    }
    evaluator.add_output(counts, sums);
  }
  if (batch.min_leaf_weights) evaluator.require_child_weight(counts, summary.min_leaf_weight);
  const ThresholdSplit<u32> best = evaluator.choose_split(counts, job.constraints);
  split = {best.gain, feature, best.left, counts.all, u32(threshold), counts.missing != 0, best.missing_left};
  return true;
}

// Returns the lane whose `best` is its node's best, or -1. Features alternate between the two rows of
// `samples`, which saves a barrier for each.
INLINE int search_small_node(LaneRange lanes, const Job& job, const Batch& batch, const Node& node,
                             const NodeSummary& summary, int row, LaneSample (&samples)[2][32],
                             LaneSplit& best) {
  const FeatureOrder order(job, node.seed);
  const int position = node.start + lanes.thread_rank();
  const u32 count = summary.is_pure ? 0 : batch.counts[position];
  const int value = summary.is_pure ? 0 : batch.sums[position];
  int best_draw = 0, n_remaining = summary.is_pure ? 0 : job.max_features;
  best.gain = NO_GAIN;
  for (int draw = 0; draw < job.n_features && Warp().any(n_remaining > 0); ++draw) {
    const int feature = order[draw];
    const int bin = n_remaining > 0 ? Column(job, batch, node.tree, feature)[row] : 0;
    samples[draw % 2][get_lane_index()] = {bin, count, value};
    __syncwarp();
    if (n_remaining > 0) {
      LaneSplit split;
      const LaneSample* node_samples = samples[draw % 2] + lanes.first_lane;
      n_remaining -= evaluate_feature(job, batch, node, summary, feature, node_samples, bin, split);
      if (split.gain > best.gain) {
        best = split;
        best_draw = draw;
      }
    }
  }
  // A lower threshold has fewer rows on its left, and their count needs fewer bits than the threshold.
  const u32 tie_order =
      ((best_draw * 2 + best.missing_left) * 32 + get_row_count(best.left_count)) * 32 + get_lane_index();
  const int index = get_key_index(lanes.reduce(pack_gain_key(best.gain, tie_order), Max()));
  return index < 0 ? -1 : index % 32;
}

static INLINE void grow_subtrees(JobKind kind, Job job, Batch batch, const Level& level,
                                 const WorkLists& children, bool one_depth) {
  specialize_arguments(kind, job, batch);
  __shared__ LaneSample lane_samples[WARPS][2][32];
  if (Warp().group_rank() >= level.n_nodes) return;
  Node node = level.nodes[Warp().group_rank()];
  const int position = node.start + get_lane_index();
  const bool has_sample = position < node.stop;
  Sample sample = has_sample ? level.samples[position] : Sample{};

  for (bool is_growing = has_sample && is_splittable(job, node); Warp().any(is_growing);) {
    if (!is_growing) node.start = node.stop = position;  // An empty node is pure.
    const LaneRange lanes(get_lane_index() - (position - node.start), node.stop - node.start);
    const SampleRange<LaneRange> range = {lanes, job, level.samples, node.start, node.stop};
    const NodeSummary summary = quantize_samples(range, range, node, batch);
    LaneSplit best = {};
    const int best_lane =
        search_small_node(lanes, job, batch, node, summary, sample.row, lane_samples[get_warp_index()], best);

    const int feature = __shfl_sync(ALL_LANES, best.feature, best_lane);
    const int condition = __shfl_sync(ALL_LANES, best.threshold * 2 + best.missing_left, best_lane);
    const int bin = best_lane < 0 ? MISSING_BIN_16 : Column(job, batch, node.tree, feature)[sample.row];
    const bool is_left = goes_left(bin, condition / 2, condition % 2);
    const u32 left_mask = lanes.ballot(is_left);
    ThresholdGap gap = make_empty_gap();
    include_bin(gap, bin, condition / 2);
    gap = merge_gaps(lanes, gap);
    const TargetSums sums = sum_targets(lanes, batch, node.start, node.stop, [=](int) { return is_left; });
    if (get_lane_index() == best_lane) record_split(job, batch, node, summary, best.expand(), gap, sums);

    const int boundary = node.start + __popc(left_mask);
    const int left_before = __popc(left_mask & ((1u << lanes.thread_rank()) - 1));
    const int destination = is_left ? node.start + left_before : boundary + lanes.thread_rank() - left_before;
    if (best_lane >= 0) level.samples[destination] = sample;
    __syncwarp();
    if (best_lane >= 0) {
      sample = level.samples[position];
      node = make_child(node, boundary, position < boundary);
    }
    is_growing = best_lane >= 0 && is_splittable(job, node);
    if (one_depth) {
      if (is_growing && position == node.start) enqueue_node(job, children, node);
      break;
    }
  }
  if (has_sample) level.next_samples[position] = sample;
}

// With `one_depth`, for tables so wide that a whole subtree would take too long, the children are enqueued.
KERNEL(3) finish_subtrees_classes(Job job, Batch batch, Level level, WorkLists children, bool one_depth) {
  grow_subtrees(CLASSES, job, batch, level, children, one_depth);
}

KERNEL(3) finish_subtrees_targets(Job job, Batch batch, Level level, WorkLists children, bool one_depth) {
  grow_subtrees(TARGETS, job, batch, level, children, one_depth);
}

KERNEL(3) finish_subtrees_monotonic_target(Job job, Batch batch, Level level, WorkLists children,
                                           bool one_depth) {
  grow_subtrees(MONOTONIC_TARGET, job, batch, level, children, one_depth);
}
