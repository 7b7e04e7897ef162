// The phase that builds the histograms of the new nodes from their rows.
#include "boosting.cuh"

static_assert(GROUP_FEATURES == sizeof(u64), "a row's bins for one group are one word");

// A chunk fits 32-bit entries, whose atomics are native.
struct ChunkHistograms {
  int sums[GROUP_FEATURES][BINS];
  u32 counts[GROUP_FEATURES][BINS];
};

INLINE void add_chunk(const Tree& tree, const int* rows, int n_rows, int group, u32 feature_mask,
                      ChunkHistograms& histograms) {
  constexpr int N = 2;  // Rows whose loads overlap.
  const Grower& grower = tree.grower;
  const QuantizedRow* quantized_rows = tree.select_state(grower.quantized_rows, grower.n_training_rows);
  for (int first = threadIdx.x; first < n_rows; first += N * THREADS) {
    u64 positions[N];
    QuantizedRow amounts[N];
#pragma unroll
    for (int j = 0; j < N; ++j) {
      const i64 row = rows[min(first + j * THREADS, n_rows - 1)];
      positions[j] = __ldg(grower.packed_bins + row * grower.n_groups + group);
      amounts[j] = quantized_rows[row];
    }
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if (first + j * THREADS >= n_rows) break;
#pragma unroll
      for (int i = 0; i < GROUP_FEATURES; ++i) {
        if (!(feature_mask >> i & 1)) continue;
        atomicAdd(&histograms.sums[i][u8(positions[j] >> 8 * i)], amounts[j].gradient);
        atomicAdd(&histograms.counts[i][u8(positions[j] >> 8 * i)], amounts[j].count);
      }
    }
  }
}

// A task is one group of features on consecutive chunks of rows. Consecutive tasks take the groups of the
// same rows, so that each row is read from memory once. Thread `i` accumulates entry `i` of each histogram in
// registers, until the chunks reach another node.
static INLINE void build_histograms(const Tree& tree) {
  __shared__ ChunkHistograms shared;
  const Grower& grower = tree.grower;
  const TreeState& state = tree.get_state();
  const int n_new_nodes = state.n_nodes - state.first_new_node;
  const int* chunk_stops = tree.select_state(grower.histogram_chunk_stops, 2 * grower.max_leaves);
  const int n_chunks = chunk_stops[n_new_nodes - 1];
  const int n_stripes = min(n_chunks, max(1, int(gridDim.x) / grower.n_groups));
  for (int task = blockIdx.x; task < n_stripes * grower.n_groups; task += gridDim.x) {
    const int stripe = task / grower.n_groups, group = task % grower.n_groups;
    const int feature = group * GROUP_FEATURES + get_lane_index();
    const u32 feature_mask =
        __ballot_sync(ALL_LANES, get_lane_index() < GROUP_FEATURES && feature < grower.n_features &&
                                     tree.is_feature_sampled(feature));
    if (feature_mask == 0) continue;

    int chunk = i64(n_chunks) * stripe / n_stripes;
    const int stop_chunk = i64(n_chunks) * (stripe + 1) / n_stripes;
    for (int index = find_first(0, n_new_nodes - 1, [&](int i) { return chunk_stops[i] > chunk; });
         chunk < stop_chunk; ++index) {
      const int node_stop_chunk = min(stop_chunk, chunk_stops[index]);
      if (chunk == node_stop_chunk) continue;
      const Node& node = tree.get_nodes()[state.first_new_node + index];
      int start = node.start + (chunk - (index ? chunk_stops[index - 1] : 0)) * CHUNK_ROWS;
      u64 sums[GROUP_FEATURES] = {}, counts[GROUP_FEATURES] = {};
      for (; chunk < node_stop_chunk; ++chunk, start += CHUNK_ROWS) {
#pragma unroll
        for (int i = 0; i < GROUP_FEATURES; ++i)
          shared.sums[i][threadIdx.x] = shared.counts[i][threadIdx.x] = 0;
        __syncthreads();
        add_chunk(tree, tree.get_row_list(node.depth) + start, min(CHUNK_ROWS, node.stop - start), group,
                  feature_mask, shared);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < GROUP_FEATURES; ++i) {
          sums[i] += shared.sums[i][threadIdx.x];
          add_count(counts[i], shared.counts[i][threadIdx.x]);
        }
      }
      Histogram* histograms = &tree.get_histogram(node.histogram_slot, group * GROUP_FEATURES);
#pragma unroll
      for (int i = 0; i < GROUP_FEATURES; ++i) {
        if (counts[i] == 0) continue;
        atomicAdd(histograms[i].sums + threadIdx.x, sums[i]);
        atomicAdd(histograms[i].counts + threadIdx.x, counts[i]);
      }
    }
  }
}
