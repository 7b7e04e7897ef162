// The phases that quantize the rows, list them at the root, and partition them.
#include "boosting.cuh"

INLINE void find_max_magnitudes(const Tree& tree) {
  double max_gradient = 0, max_hessian = 0;
#pragma unroll 4
  for (int row = get_global_index(); row < tree.grower.n_training_rows; row += gridDim.x * THREADS) {
    max_gradient = Max()(max_gradient, fabs(tree.get_gradient(row)));
    max_hessian = Max()(max_hessian, fabs(tree.get_hessian(row)));
  }
  max_gradient = Block().reduce(max_gradient, Max());
  max_hessian = Block().reduce(max_hessian, Max());
  if (threadIdx.x > 0) return;
  atomicMax(&tree.get_state().max_gradient_bits, u64(__double_as_longlong(max_gradient)));
  atomicMax(&tree.get_state().max_hessian_bits, u64(__double_as_longlong(max_hessian)));
}

// Appends the rows at up to PASS_ROWS positions to two ranges of `row_list`. Histograms add integers, so the
// order of the chunks does not matter. Within a chunk it is kept, so that later gathers share sectors.
// `get_side(row)` is 0 for left, 1 for right, and -1 to drop the row.
template <class GetRow, class GetSide>
INLINE void distribute_rows(int start, int stop, GetRow get_row, GetSide get_side, int* next_left,
                            int* next_right, int* row_list) {
  constexpr int N = PASS_ROWS / THREADS;
  const int first = start + get_warp_index() * 32 * N + get_lane_index();
  int rows[N], sides[N];
#pragma unroll
  for (int i = 0; i < N; ++i) rows[i] = get_row(min(first + 32 * i, stop - 1));
#pragma unroll
  for (int i = 0; i < N; ++i) sides[i] = get_side(rows[i]);
  u32 counts = 0;  // Left in the low half, and right in the high half.
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (first + 32 * i >= stop) sides[i] = -1;
    if (sides[i] >= 0) counts += 1 << 16 * sides[i];
  }
  const Scan<u32> scan = Block().scan(counts);
  u64 starts = 0;
  if (threadIdx.x == 0) {
    starts = atomicAdd(next_left, int(scan.total & 0xFFFF));
    if (scan.total >> 16) starts |= u64(atomicAdd(next_right, int(scan.total >> 16))) << 32;
  }
  starts = Block().broadcast(starts);
  const u32 before_warp = __shfl_sync(ALL_LANES, scan.before, 0), lower_lanes = (1u << get_lane_index()) - 1;
  int left = int(starts) + (before_warp & 0xFFFF), right = int(starts >> 32) + (before_warp >> 16);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const u32 lefts = __ballot_sync(ALL_LANES, sides[i] == 0),
              rights = __ballot_sync(ALL_LANES, sides[i] == 1);
    if (sides[i] >= 0)
      row_list[(sides[i] ? right : left) + __popc((sides[i] ? rights : lefts) & lower_lanes)] = rows[i];
    left += __popc(lefts);
    right += __popc(rights);
  }
}

// Clears the histograms of slots `get_slot(0)` to `get_slot(n_nodes - 1)`, except where that is -1.
template <class GetSlot>
INLINE void clear_histograms(const Tree& tree, int n_nodes, GetSlot get_slot) {
  const int n_features = tree.grower.n_features;
  for (int task = Warp().group_rank(); task < n_nodes * n_features; task += gridDim.x * WARPS) {
    const int slot = get_slot(task / n_features);
    if (slot < 0) continue;
    Histogram& histogram = tree.get_histogram(slot, task % n_features);
    for (int i = get_lane_index(); i < BINS; i += 32) histogram.sums[i] = histogram.counts[i] = 0;
  }
}

// Leaves the root as the only new node.
INLINE void start_tree(const Tree& tree) {
  const Grower& grower = tree.grower;
  TreeState& state = tree.get_state();
  QuantizedRow* quantized_rows = tree.select_state(grower.quantized_rows, grower.n_training_rows);
  const double gradient_scale = tree.get_gradient_scale(), hessian_scale = tree.get_hessian_scale();
  for (int start = blockIdx.x * PASS_ROWS; start < grower.n_training_rows; start += gridDim.x * PASS_ROWS) {
    const int stop = min(start + PASS_ROWS, grower.n_training_rows);
#pragma unroll 4
    for (int row = start + threadIdx.x; row < stop; row += THREADS) {
      quantized_rows[row] = {__double2int_rn(tree.get_gradient(row) * gradient_scale),
                             pack_count(tree.get_hessian(row), hessian_scale)};
    }
    distribute_rows(
        start, stop, [](int position) { return position; },
        [&](int row) { return tree.is_row_sampled(row) - 1; }, &state.n_root_rows, nullptr,
        tree.get_row_list(0));
  }
  clear_histograms(tree, 1, [](int) { return 0; });
  if (!tree.is_last_block() || threadIdx.x > 0) return;

  Node root = {};
  root.seed = draw_uint64(tree.round.seed, 1);
  root.low = -get_infinity(), root.high = get_infinity();
  root.stop = state.n_root_rows;
  root.sibling_slot = root.split_index = -1;
  tree.get_nodes()[0] = root;
  tree.select_state(grower.histogram_chunk_stops, 2 * grower.max_leaves)[0] =
      divide_up(root.stop, CHUNK_ROWS);
  state.n_root_rows = state.first_new_node = state.n_splits = state.n_waves = 0;
  state.n_nodes = 1;
  state.uses_replay = !grower.caches_histograms;
  state.is_finished = false;
}

// Moves the rows of the expanded nodes to their children, and clears the histograms that will be built.
INLINE void partition_rows(const Tree& tree) {
  const TreeState& state = tree.get_state();
  Node* nodes = tree.get_nodes();
  const int n_expanded = (state.n_nodes - state.first_new_node) / 2;
  const int* chunk_stops = tree.select_state(tree.grower.partition_chunk_stops, tree.grower.max_leaves);
  for (int chunk = blockIdx.x; chunk < chunk_stops[n_expanded - 1]; chunk += gridDim.x) {
    const int index = find_first(0, n_expanded - 1, [&](int i) { return chunk_stops[i] > chunk; });
    const Node& parent = nodes[tree.get_expanded_nodes()[index]];
    Node* children = nodes + state.first_new_node + 2 * index;
    const int start = parent.start + (chunk - (index ? chunk_stops[index - 1] : 0)) * PASS_ROWS;
    const int* rows = tree.get_row_list(parent.depth);
    const Condition condition = parent.split.condition;
    const LevelSet* level_set =
        tree.count_levels(condition.feature) ? &tree.get_node_level_set(&parent - nodes) : nullptr;
    distribute_rows(
        start, min(start + PASS_ROWS, parent.stop), [=](int position) { return rows[position]; },
        [&](int row) { return tree.goes_right(condition, level_set, tree.load_bin(condition.feature, row)); },
        &children[0].next_position, &children[1].next_position, tree.get_row_list(parent.depth + 1));
  }
  clear_histograms(tree, 2 * n_expanded, [&](int index) {
    const Node& node = nodes[state.first_new_node + index];
    return node.sibling_slot < 0 ? node.histogram_slot : -1;
  });
}
