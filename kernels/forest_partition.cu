// The last step: choose the best feature, partition the node's samples and enqueue its children.
#include "forest_segments.cuh"

// The first drawn among those of largest scaled gain, or -1.
template <class Group>
INLINE int choose_feature(Group group, const Job& job, const FeatureSplit* splits) {
  u64 key = 0;
  for (int i = group.thread_rank(); i < job.max_features; i += Group::SIZE) {
    float gain = splits[i].gain;
    if (job.monotonic_signs && gain > 0 && job.monotonic_signs[splits[i].feature])
      gain *= float(job.monotonic_gain_factor);
    key = max(key, pack_gain_key(gain, i));
  }
  return get_key_index(group.reduce(key, Max()));
}

template <class Group>
INLINE void copy_samples(Group group, const Level& level, int start, int stop) {
  for (int position = start + group.thread_rank(); position < stop; position += Group::SIZE) {
    level.next_samples[position] = level.samples[position];
  }
}

// A stable partition of [start, stop) to the positions from `left` and from `right`. Each thread takes N
// consecutive samples, so that a block needs few barriers.
template <int N, class Group, class GoesLeft>
INLINE void partition_samples(Group group, const Level& level, int start, int stop, int left, int right,
                              GoesLeft goes_left) {
  for (; start < stop; start += N * Group::SIZE) {
    const int first = start + N * group.thread_rank();
    Sample samples[N];
    u32 left_mask = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (first + i >= stop) continue;
      samples[i] = level.samples[first + i];
      left_mask |= goes_left(first + i, samples[i]) << i;
    }
    const Scan<int> scan = group.scan(__popc(left_mask));
    int next_left = left + scan.before, next_right = right + first - start - scan.before;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (first + i < stop) level.next_samples[left_mask >> i & 1 ? next_left++ : next_right++] = samples[i];
    }
    left += scan.total;
    right += N * Group::SIZE - scan.total;
  }
}

template <class Group>
INLINE void finish_split(Group group, const Job& job, const Batch& batch, const Node& node,
                         const NodeSummary& summary, const FeatureSplit& best, ThresholdGap thread_gap,
                         TargetSums sums, const WorkLists& children) {
  const ThresholdGap gap = merge_gaps(group, thread_gap);
  if (group.thread_rank() == 0) record_split(job, batch, node, summary, best, gap, sums);
  if (group.thread_rank() < 2) {
    enqueue_node(job, children, make_child(node, node.start + best.left_rows, group.thread_rank() == 0));
  }
}

// A warp per node.
KERNEL(4) partition_medium_nodes(Job job, Batch batch, Level level, const NodeSummary* summaries,
                                 const FeatureSplit* splits, WorkLists children) {
  const i64 index = Warp().group_rank();
  if (index >= level.n_nodes) return;
  const Node node = level.nodes[index];
  const int draw = choose_feature(Warp(), job, splits + index * job.max_features);
  if (draw < 0) return copy_samples(Warp(), level, node.start, node.stop);
  const FeatureSplit best = splits[index * job.max_features + draw];
  const Column column(job, batch, node.tree, best.feature);
  ThresholdGap gap = make_empty_gap();
  partition_samples<1>(Warp(), level, node.start, node.stop, node.start, node.start + best.left_rows,
                       [&](int, Sample sample) {
                         const int bin = column[sample.row];
                         include_bin(gap, bin, best.threshold);
                         return goes_left(bin, best.threshold, best.missing_left);
                       });
  const TargetSums sums = sum_targets(Warp(), batch, node.start, node.stop, [&](int position) {
    return goes_left(column[level.samples[position].row], best.threshold, best.missing_left);
  });
  finish_split(Warp(), job, batch, node, summaries[index], best, gap, sums, children);
}

// A block per segment.
KERNEL(4) count_left_rows(Job job, Batch batch, Level level, LargeNodes large, const FeatureSplit* splits) {
  const SegmentView segment(job, level, large, blockIdx.x);
  splits += i64(segment.node_index) * job.max_features;
  const int draw = choose_feature(Block(), job, splits);
  if (draw < 0) return;
  const FeatureSplit best = splits[draw];
  ThresholdGap gap = make_empty_gap();
  int left_rows = 0;
#pragma unroll 4
  for (int position = segment.start + threadIdx.x; position < segment.stop; position += THREADS) {
    const int bin = large.drawn_bins[draw * batch.n_positions + position];
    include_bin(gap, bin, best.threshold);
    left_rows += goes_left(bin, best.threshold, best.missing_left);
  }
  const TargetSums sums = sum_targets(Block(), batch, segment.start, segment.stop, [&](int position) {
    return goes_left(large.drawn_bins[draw * batch.n_positions + position], best.threshold,
                     best.missing_left);
  });
  const Segment result = {segment.node_index, Block().reduce(left_rows, Plus()), merge_gaps(Block(), gap),
                          sums};
  if (threadIdx.x == 0) large.segments[blockIdx.x] = result;
}

// A block per segment. The first of each node also finishes the split.
KERNEL(4) partition_segments(Job job, Batch batch, Level level, LargeNodes large,
                             const NodeSummary* summaries, const FeatureSplit* splits, WorkLists children) {
  const SegmentView segment(job, level, large, blockIdx.x);
  const Node& node = segment.node;
  splits += i64(segment.node_index) * job.max_features;
  const int draw = choose_feature(Block(), job, splits);
  if (draw < 0) return copy_samples(Block(), level, segment.start, segment.stop);
  const FeatureSplit best = splits[draw];

  int left_before = 0;
  for (int i = node.first_segment + threadIdx.x; i < blockIdx.x; i += THREADS) {
    left_before += large.segments[i].left_rows;
  }
  left_before = Block().reduce(left_before, Plus());
  const u16* bins = large.drawn_bins + draw * batch.n_positions;
  partition_samples<4>(Block(), level, segment.start, segment.stop, node.start + left_before,
                       segment.start + best.left_rows - left_before, [&](int position, Sample) {
                         return goes_left(bins[position], best.threshold, best.missing_left);
                       });
  if (segment.start > node.start) return;

  ThresholdGap gap = make_empty_gap();
  TargetSums sums = {};
  for (int i = threadIdx.x; i < count_segments(job, node); i += THREADS) {
    const Segment& other = large.segments[node.first_segment + i];
    gap = {max(gap.last_left, other.gap.last_left), min(gap.first_right, other.gap.first_right)};
    sums = {sums.left + other.sums.left, sums.all + other.sums.all};
  }
  if (batch.bounds) sums = merge_sums(Block(), sums);
  finish_split(Block(), job, batch, node, summaries[segment.node_index], best, gap, sums, children);
}
