// Converts the recorded splits to the arrays of `Trees` and `LeafRows`. Grids have a y per tree.
#include "forest.cuh"

static_assert(SUM_LANES == 32, "a warp holds a leaf's interleaved sums");

struct GrownArrays {
  const Sample* samples;
  const int* bag_offsets;
  const int* leaf_offsets;
  const int* leaf_indices;  // For each position, indexed across the batch.
  u64* nodes;
  double* values;  // Null for classes.
  float* left_fractions;
  int* rows;
  int* stops;
};

// A thread per position. Makes every node a leaf, for `write_splits` to overwrite.
KERNEL(4) write_leaves(GrownArrays grown) {
  const int tree = blockIdx.y, start = grown.bag_offsets[tree], stop = grown.bag_offsets[tree + 1];
  const i64 position = start + get_global_index();
  if (position >= stop) return;
  grown.rows[position] = grown.samples[position].row;
  const int leaf = grown.leaf_indices[position], node_index = 2 * (leaf - grown.leaf_offsets[tree]);
  if (position + 1 < stop && grown.leaf_indices[position + 1] == leaf) return;
  grown.stops[leaf] = position + 1 - start;
  grown.left_fractions[leaf] = 0;
  grown.nodes[2 * leaf] = pack_leaf(node_index);
  grown.nodes[2 * leaf + 1] = pack_leaf(node_index + 1);
}

// A thread per position, after a tree's first.
KERNEL(4) write_splits(GrownArrays grown, Batch batch) {
  const int tree = blockIdx.y;
  const i64 boundary = grown.bag_offsets[tree] + 1 + get_global_index();
  if (boundary >= grown.bag_offsets[tree + 1] || !batch.starts_leaf[boundary]) return;
  const Split split = batch.splits[boundary];
  const int split_index = grown.leaf_indices[boundary] - 1;
  const int node_index = 2 * grown.leaf_indices[(split.dense_index + 1) / 2] - split.dense_index % 2;
  grown.nodes[node_index] =
      pack_node(split.condition, split.feature, 2 * (split_index - grown.leaf_offsets[tree]) + 1);
  grown.left_fractions[split_index] = split.left_fraction;
}

struct WeightedSum {
  double terms, weight;
};

INLINE double get_origin(const Job& job, const Sample* samples, int output) {
  return job.targets[i64(samples[0].row) * job.n_outputs + output];
}

INLINE WeightedSum sum_strided(int step, int first, const Job& job, const Sample* samples, int n_rows,
                               int output, double origin) {
  WeightedSum sum = {};
#pragma unroll 4
  for (int i = first; i < n_rows; i += step) {
    const Sample sample = samples[i];
    const double target = __ldg(job.targets + i64(sample.row) * job.n_outputs + output);
    sum.terms += sample.weight * (target - origin);
    sum.weight += sample.weight;
  }
  return sum;
}

INLINE void average_by_warp(const Job& job, const Sample* samples, int n_rows, double* values) {
  for (int output = 0; output < job.n_outputs; ++output) {
    const double origin = get_origin(job, samples, output);
    const WeightedSum lane_sum =
        sum_strided(SUM_LANES, get_lane_index(), job, samples, n_rows, output, origin);
    WeightedSum sum = {};
    for (int lane = 0; lane < SUM_LANES; ++lane) {  // In order, since a tree of sums would round differently.
      sum.terms += __shfl_sync(ALL_LANES, lane_sum.terms, lane);
      sum.weight += __shfl_sync(ALL_LANES, lane_sum.weight, lane);
    }
    if (get_lane_index() == 0) values[output] = origin + sum.terms / sum.weight;
  }
}

// A warp takes `leaves_per_warp` leaves: a thread averages a leaf of up to SUM_LANES rows, and the whole warp
// a larger one.
KERNEL(3) average_leaves(Job job, GrownArrays grown, int leaves_per_warp) {
  const int tree = blockIdx.y;
  const i64 leaf = grown.leaf_offsets[tree] + Warp().group_rank() * leaves_per_warp + get_lane_index();
  const Sample* bag = grown.samples + grown.bag_offsets[tree];
  int start = 0, n_rows = 0;
  if (get_lane_index() < leaves_per_warp && leaf < grown.leaf_offsets[tree + 1]) {
    start = leaf == grown.leaf_offsets[tree] ? 0 : grown.stops[leaf - 1];
    n_rows = grown.stops[leaf] - start;
  }
  if (0 < n_rows && n_rows <= SUM_LANES) {
    for (int output = 0; output < job.n_outputs; ++output) {
      const double origin = get_origin(job, bag + start, output);
      const WeightedSum sum = sum_strided(1, 0, job, bag + start, n_rows, output, origin);
      grown.values[leaf * job.n_outputs + output] = origin + sum.terms / sum.weight;
    }
  }
  for (u32 large = __ballot_sync(ALL_LANES, n_rows > SUM_LANES); large; large &= large - 1) {
    const int lane = __ffs(large) - 1;
    const int leaf_start = __shfl_sync(ALL_LANES, start, lane),
              leaf_rows = __shfl_sync(ALL_LANES, n_rows, lane);
    average_by_warp(job, bag + leaf_start, leaf_rows,
                    grown.values + (leaf - get_lane_index() + lane) * job.n_outputs);
  }
}

// A thread per position, for monotonic constraints.
KERNEL(4) clip_leaves(GrownArrays grown, Batch batch) {
  const i64 position = get_global_index();
  if (position >= batch.n_positions || (position > 0 && !batch.starts_leaf[position])) return;
  double& value = grown.values[grown.leaf_indices[position]];
  value = get_bounds(batch, position).clip(value);
}
