// Quantizes a node's weights and targets, with a new scale at every node so that no precision is lost.
#include "forest.cuh"

// A target is within half the range of its center, but the center is rounded, which can double that.
static_assert(i64(MAX_WARP_ROWS) * 2 * WEIGHT_UNIT * TARGET_UNIT < i64(1) << 31,
              "a chunk's sum must fit an int");

struct TargetRange {
  double low, high;
};

// A range of samples, and the group of threads that processes it.
template <class Group>
struct SampleRange {
  Group group;
  const Job& job;
  const Sample* samples;
  int start, stop;

  template <class Visit>
  INLINE void visit_samples(Visit visit) const {
#pragma unroll 2
    for (int position = start + group.thread_rank(); position < stop; position += group.size()) {
      visit(position, samples[position]);
    }
  }

  INLINE double get_target(Sample sample, int output) const {
    return __ldg(job.targets + i64(sample.row) * job.n_outputs + output);
  }

  INLINE float find_max_weight() const {
    float max_weight = 0;
    visit_samples([&](int, Sample sample) { max_weight = Max()(max_weight, sample.weight); });
    return group.reduce(max_weight, Max());
  }

  INLINE TargetRange find_target_range(int output) const {
    double low = get_infinity(), high = -get_infinity();
    visit_samples([&](int, Sample sample) {
      const double target = get_target(sample, output);
      low = Min()(low, target);
      high = Max()(high, target);
    });
    return {group.reduce(low, Min()), group.reduce(high, Max())};
  }

  INLINE OutputSet find_labels() const {
    OutputSet labels = {0, job.n_outputs, 0};
    visit_samples([&](int, Sample sample) {
      const int label = __ldg(job.labels + sample.row);
      labels = {labels.bits | u64(1) << label % 64, min(labels.first, label), max(labels.last, label)};
    });
    return {group.reduce(labels.bits, BitwiseOr()), group.reduce(labels.first, Min()),
            group.reduce(labels.last, Max())};
  }
};

// A bound that no target of the node exceeds becomes infinite.
INLINE float quantize_upper_bound(double distance, double scale) {
  const double bound = distance * scale;
  return bound < TARGET_UNIT ? Max()(bound, -2.0 * TARGET_UNIT) : get_infinity();
}

// Fills the range's part of `batch.counts` and `batch.sums`. `whole` has the three `find_` methods for the
// whole node: it is the range itself, unless that is only a segment.
template <class Group, class WholeNode>
INLINE NodeSummary quantize_samples(const SampleRange<Group>& range, const WholeNode& whole, const Node& node,
                                    const Batch& batch) {
  const Job& job = range.job;
  const double max_weight = whole.find_max_weight(), weight_scale = WEIGHT_UNIT / max_weight;
  NodeSummary summary = {max_weight / WEIGHT_UNIT};
  if (batch.min_leaf_weights && max_weight > 0) {
    summary.min_leaf_weight = Min()(ceil(batch.min_leaf_weights[node.tree] * weight_scale), 0x1p62);
  }
  if (job.labels) {
    range.visit_samples([&](int position, Sample sample) {
      batch.counts[position] = pack_count(sample.weight, weight_scale);
      batch.sums[position] = __ldg(job.labels + sample.row);
    });
    summary.outputs = whole.find_labels();
    summary.is_pure = summary.outputs.first >= summary.outputs.last;
    return summary;
  }

  TargetRange targets = {};
  double half_range = 0;
  for (int output = job.n_outputs - 1; output >= 0; --output) {  // Backwards, to end with the first range.
    targets = whole.find_target_range(output);
    half_range = Max()(half_range, (targets.high - targets.low) / 2);
  }
  summary.outputs = {~u64(0), 0, job.n_outputs - 1};
  summary.is_pure = half_range < MIN_RANGE;
  summary.center = (targets.high + targets.low) / 2, summary.step = half_range / TARGET_UNIT;
  summary.gain_scale = summary.gain_scale * summary.step * summary.step;
  const double scale = summary.is_pure ? 0 : TARGET_UNIT / half_range;
  if (batch.bounds && !summary.is_pure) {
    const ValueBounds<double> bounds = get_bounds(batch, node.start);
    summary.low = -quantize_upper_bound(summary.center - bounds.low, scale);
    summary.high = quantize_upper_bound(bounds.high - summary.center, scale);
  }
  for (int output = 0; output < job.n_outputs; ++output) {
    if (output > 0) targets = whole.find_target_range(output);
    const double center = (targets.high + targets.low) / 2;
    range.visit_samples([&](int position, Sample sample) {
      const u32 count = batch.counts[position] = pack_count(sample.weight, weight_scale);
      batch.sums[output * batch.n_positions + position] =
          __double2int_rn((range.get_target(sample, output) - center) * scale * get_weight(count));
    });
  }
  return summary;
}
