// Draws each tree's bag. The grid is (chunks of BAG_ROWS rows, trees).
#include "forest.cuh"

struct Bags {
  const u8* counts;
  const u64* seeds;
};

constexpr int BAG_ROWS_PER_THREAD = BAG_ROWS / THREADS;

INLINE int get_first_row() { return get_global_index() * BAG_ROWS_PER_THREAD; }
INLINE i64 get_chunk_index() { return i64(blockIdx.y) * gridDim.x + blockIdx.x; }

// 0 for a row that is out of the bag.
INLINE float get_bag_weight(const Job& job, const Bags& bags, int tree, int row) {
  if (row >= job.n_rows) return 0;
  const int count = bags.counts[tree * job.n_blocks + job.blocks[row]];
  const double weight = job.weights[row];
  const double probability = Min()(weight, 1.0) * job.sample_fraction;
  const bool is_kept =
      probability >= 1 || (draw_uint64(~bags.seeds[tree], row) >> 11) * 0x1p-53 < probability;
  return is_kept ? count * Max()(weight, 1.0) : 0;
}

KERNEL(4) count_bags(Job job, Bags bags, int* chunk_sizes) {
  int size = 0;
#pragma unroll
  for (int i = 0; i < BAG_ROWS_PER_THREAD; ++i) {
    size += get_bag_weight(job, bags, blockIdx.y, get_first_row() + i) > 0;
  }
  size = Block().reduce(size, Plus());
  if (threadIdx.x == 0) chunk_sizes[get_chunk_index()] = size;
}

// Also enqueues the roots. `chunk_stops` is the prefix sum of the chunks' sizes.
KERNEL(4) fill_bags(Job job, Bags bags, const int* chunk_stops, Batch batch, Sample* samples,
                    WorkLists roots) {
  const int tree = blockIdx.y, start = get_chunk_index() == 0 ? 0 : chunk_stops[get_chunk_index() - 1];
  float weights[BAG_ROWS_PER_THREAD];
  int size = 0;
#pragma unroll
  for (int i = 0; i < BAG_ROWS_PER_THREAD; ++i) {
    weights[i] = get_bag_weight(job, bags, tree, get_first_row() + i);
    size += weights[i] > 0;
  }
  int position = start + Block().scan(size).before;
#pragma unroll
  for (int i = 0; i < BAG_ROWS_PER_THREAD; ++i) {
    if (weights[i] > 0) samples[position++] = {get_first_row() + i, weights[i]};
  }
  if (get_global_index() == 0) {
    batch.starts_leaf[start] = start > 0;
    if (batch.bounds) get_bounds(batch, start) = ValueBounds<double>::make_infinite();
    enqueue_node(
        job, roots,
        {bags.seeds[tree], tree, start, chunk_stops[get_chunk_index() + gridDim.x - 1], 0, 2 * start});
  }
}
