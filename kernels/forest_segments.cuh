// The state through which the blocks of one level's large nodes cooperate.
#include "forest.cuh"

// The fields of these two start at 0 and grow by atomic maximum or OR, so a minimum is stored complemented.
struct NodeStatistics {
  u64 output_bits;
  u32 max_weight_bits, complemented_first_output, last_output;
};

struct FeatureStatistics {
  u32 complemented_low, high_plus_one;
  int n_arrived;
};

struct Segment {
  int node, left_rows;
  ThresholdGap gap;
  TargetSums sums;
};

struct LargeNodes {
  Segment* segments;
  NodeStatistics* statistics;             // (nodes)
  u64* target_range_keys;                 // (nodes, targets, 2); likewise 0 at first.
  FeatureStatistics* feature_statistics;  // (nodes, max_features)
  u64* histograms;  // (slots, max_features, 1 + outputs, HISTOGRAM_BINS + 1); 0 at first.
  u16* drawn_bins;  // (max_features, positions): gathered once, and then read coalesced.
};

// One block's part of a large node.
struct SegmentView {
  int node_index;
  Node node;
  int start, stop;

  INLINE SegmentView(const Job& job, const Level& level, const LargeNodes& large, int segment)
      : node_index(large.segments[segment].node),
        node(level.nodes[node_index]),
        start(node.start + (segment - node.first_segment) * job.segment_rows),
        stop(min(start + job.segment_rows, node.stop)) {}
};
