// The first step for a large or medium node: draw its features and quantize its samples.
#include "forest_features.cuh"
#include "forest_quantize.cuh"
#include "forest_segments.cuh"

// A warp per node.
KERNEL(4) prepare_medium_nodes(Job job, Batch batch, Level level, NodeSummary* summaries,
                               FeatureSplit* splits) {
  const i64 index = Warp().group_rank();
  if (index >= level.n_nodes) return;
  const Node node = level.nodes[index];
  bool may_split = is_splittable(job, node);
  if (may_split) {
    const SampleRange<Warp> range = {Warp(), job, level.samples, node.start, node.stop};
    const NodeSummary summary = quantize_samples(range, range, node, batch);
    if (get_lane_index() == 0) summaries[index] = summary;
    may_split = !summary.is_pure;
  }
  draw_features(Warp(), job, batch, node, may_split, level.samples, splits + index * job.max_features);
}

// A block per node. Also lists the segments.
KERNEL(4) prepare_large_nodes(Job job, Batch batch, Level level, LargeNodes large, FeatureSplit* splits) {
  const Node node = level.nodes[blockIdx.x];
  for (int i = threadIdx.x; i < count_segments(job, node); i += THREADS) {
    large.segments[node.first_segment + i].node = blockIdx.x;
  }
  draw_features(Block(), job, batch, node, is_splittable(job, node), level.samples,
                splits + i64(blockIdx.x) * job.max_features);
}

// Unsigned integers that sort as the doubles do.
INLINE u64 encode_key(double value) {
  const i64 bits = __double_as_longlong(value);
  return bits < 0 ? ~bits : bits | u64(1) << 63;
}

INLINE double decode_key(u64 key) { return __longlong_as_double(key >> 63 ? key ^ u64(1) << 63 : ~key); }

// The statistics of a whole large node, merged from those of its segments.
struct MergedStatistics {
  NodeStatistics& statistics;
  u64* range_keys;

  INLINE MergedStatistics(const Job& job, const LargeNodes& large, int node)
      : statistics(large.statistics[node]),
        range_keys(large.target_range_keys + (job.labels ? 0 : 2 * i64(node) * job.n_outputs)) {}

  INLINE void add_segment(const SampleRange<Block>& segment) const {
    const float max_weight = segment.find_max_weight();
    if (threadIdx.x == 0) atomicMax(&statistics.max_weight_bits, __float_as_uint(max_weight));
    if (segment.job.labels) {
      const OutputSet labels = segment.find_labels();
      if (threadIdx.x > 0) return;
      atomicOr(&statistics.output_bits, labels.bits);
      atomicMax(&statistics.complemented_first_output, ~u32(labels.first));
      atomicMax(&statistics.last_output, u32(labels.last));
      return;
    }
    for (int output = 0; output < segment.job.n_outputs; ++output) {
      const TargetRange range = segment.find_target_range(output);
      if (threadIdx.x > 0) continue;
      atomicMax(range_keys + 2 * output, ~encode_key(range.low));
      atomicMax(range_keys + 2 * output + 1, encode_key(range.high));
    }
  }

  INLINE float find_max_weight() const { return __uint_as_float(statistics.max_weight_bits); }

  INLINE TargetRange find_target_range(int output) const {
    return {decode_key(~range_keys[2 * output]), decode_key(range_keys[2 * output + 1])};
  }

  INLINE OutputSet find_labels() const {
    return {statistics.output_bits, int(~statistics.complemented_first_output), int(statistics.last_output)};
  }
};

// A block per segment. Copies the bins of the drawn features, and merges the segment's statistics.
KERNEL(4) gather_segments(Job job, Batch batch, Level level, LargeNodes large, const FeatureSplit* splits) {
  constexpr int FEATURES_PER_PASS = 8;
  const SegmentView segment(job, level, large, blockIdx.x);
  const FeatureSplit* drawn = splits + i64(segment.node_index) * job.max_features;
  if (drawn[0].feature < 0) return;
  const SampleRange<Block> range = {Block(), job, level.samples, segment.start, segment.stop};
  MergedStatistics(job, large, segment.node_index).add_segment(range);

  for (int first = 0; first < job.max_features; first += FEATURES_PER_PASS) {
    int features[FEATURES_PER_PASS];
#pragma unroll
    for (int i = 0; i < FEATURES_PER_PASS; ++i) {
      features[i] = first + i < job.max_features ? drawn[first + i].feature : -1;
    }
    for (int position = segment.start + threadIdx.x; position < segment.stop; position += THREADS) {
      const u16* row_bins = job.bins + i64(level.samples[position].row) * job.n_features;
      u16 bins[FEATURES_PER_PASS];  // All are loaded before any is stored, so that the loads overlap.
#pragma unroll
      for (int i = 0; i < FEATURES_PER_PASS; ++i)
        bins[i] = features[i] < 0 ? 0 : __ldg(row_bins + features[i]);
#pragma unroll
      for (int i = 0; i < FEATURES_PER_PASS; ++i) {
        if (features[i] >= 0) large.drawn_bins[(first + i) * batch.n_positions + position] = bins[i];
      }
    }
  }
}

// A block per segment. Also maps the levels of the drawn features, and merges their ranges of bins.
KERNEL(4) quantize_segments(Job job, Batch batch, Level level, LargeNodes large, NodeSummary* summaries,
                            const FeatureSplit* splits) {
  const SegmentView segment(job, level, large, blockIdx.x);
  const i64 first_task = i64(segment.node_index) * job.max_features;
  if (splits[first_task].feature < 0) return;
  const SampleRange<Block> samples = {Block(), job, level.samples, segment.start, segment.stop};
  const NodeSummary summary =
      quantize_samples(samples, MergedStatistics(job, large, segment.node_index), segment.node, batch);
  if (segment.start == segment.node.start && threadIdx.x == 0) summaries[segment.node_index] = summary;
  if (summary.is_pure) return;

  for (int i = get_warp_index(); i < job.max_features && splits[first_task + i].feature >= 0; i += WARPS) {
    const LevelBins level_bins =
        Column(job, batch, segment.node.tree, splits[first_task + i].feature).level_bins;
    u16* bins = large.drawn_bins + i * batch.n_positions;
    if (level_bins.n_levels > 0) {
      for (int position = segment.start + get_lane_index(); position < segment.stop; position += 32) {
        bins[position] = level_bins(bins[position]);
      }
    }
    BinRange range = make_empty_range();
#pragma unroll 8
    for (int position = segment.start + get_lane_index(); position < segment.stop; position += 32) {
      include_bin(range, bins[position]);
    }
    range = merge_ranges(Warp(), range);
    if (get_lane_index() > 0) continue;
    atomicMax(&large.feature_statistics[first_task + i].complemented_low, ~u32(range.low));
    atomicMax(&large.feature_statistics[first_task + i].high_plus_one, u32(range.high + 1));
  }
}
