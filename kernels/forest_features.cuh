// Draws a node's features. A feature that is constant in the node does not count as a draw.
#include "forest.cuh"

constexpr int FIRST_ROWS = 8, ROWS_PER_VOTE = 4;

// Decides most features, with one thread for each.
INLINE bool varies_in_first_rows(const Column& column, const Sample* samples) {
  const int first = column[samples[0].row];
  for (int i = 1; i < FIRST_ROWS; ++i) {
    if (column[samples[i].row] != first) return true;
  }
  return false;
}

template <class Group>
INLINE bool varies_in_any_row(Group group, const Column& column, const Sample* samples, int n_rows) {
  const int first = column[samples[0].row];
  for (int start = 0; start < n_rows; start += ROWS_PER_VOTE * Group::SIZE) {
    bool differs = false;
#pragma unroll
    for (int i = 0; i < ROWS_PER_VOTE; ++i) {
      const int index = start + i * Group::SIZE + group.thread_rank();
      if (index < n_rows) differs |= column[samples[index].row] != first;
    }
    if (group.any(differs)) return true;
  }
  return false;
}

// Returns the number of features drawn.
template <class Group>
INLINE int draw_varying_features(Group group, const Job& job, const Batch& batch, const Node& node,
                                 const Sample* samples, FeatureSplit* splits) {
  const FeatureOrder order(job, node.seed);
  if (job.max_features == job.n_features) {  // Constant features take no other feature's place.
    for (int i = group.thread_rank(); i < job.n_features; i += Group::SIZE) splits[i].feature = order[i];
    return job.n_features;
  }
  int n_drawn = 0;
  for (int start = 0; start < job.n_features && n_drawn < job.max_features;) {
    // Never more than could still be drawn, and the same in every warp of the group.
    const int n_tested = min(32, min(job.max_features - n_drawn, job.n_features - start));
    const bool is_tested = get_lane_index() < n_tested;
    const int feature = is_tested ? order[start + get_lane_index()] : 0;
    const bool varies_early =
        is_tested && varies_in_first_rows(Column(job, batch, node.tree, feature), samples);
    u32 varying = __ballot_sync(ALL_LANES, varies_early);
    for (u32 undecided = __ballot_sync(ALL_LANES, is_tested && !varies_early); undecided;
         undecided &= undecided - 1) {
      const int lane = __ffs(undecided) - 1;
      const Column column(job, batch, node.tree, order[start + lane]);
      varying |= u32(varies_in_any_row(group, column, samples, node.stop - node.start)) << lane;
    }
    if (group.thread_rank() < 32 && varying >> get_lane_index() & 1) {
      splits[n_drawn + __popc(varying & ((1u << get_lane_index()) - 1))].feature = feature;
    }
    n_drawn += __popc(varying);
    start += n_tested;
  }
  return n_drawn;
}

// Initializes the node's `max_features` splits.
template <class Group>
INLINE void draw_features(Group group, const Job& job, const Batch& batch, const Node& node, bool may_split,
                          const Sample* samples, FeatureSplit* splits) {
  const int n_drawn =
      may_split ? draw_varying_features(group, job, batch, node, samples + node.start, splits) : 0;
  for (int i = group.thread_rank(); i < job.max_features; i += Group::SIZE) {
    splits[i].gain = NO_GAIN;
    if (i >= n_drawn) splits[i].feature = -1;
  }
}
