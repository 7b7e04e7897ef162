// The phase, in one block, that chooses the nodes of the next wave or finishes the tree.
#include "boosting.cuh"

// Whether a split's children must be evaluated.
INLINE bool needs_expansion(const Tree& tree, const Node& node) {
  const int larger_rows = max(node.split.left_rows, node.stop - node.start - node.split.left_rows);
  return node.left_child == 0 && tree.is_splittable(larger_rows, node.depth + 1);
}

// Returns the number of new nodes that have a split.
INLINE int collect_best_splits(const Tree& tree, int first_new_node, int n_new_nodes) {
  int n_candidates = 0;
  for (int i = threadIdx.x; i < n_new_nodes; i += THREADS) {
    Node& node = tree.get_nodes()[first_new_node + i];
    if (node.best_feature_key == 0) continue;
    const int feature = get_key_index(node.best_feature_key);
    node.split = tree.get_feature_splits(i)[feature];
    if (tree.count_levels(feature))
      tree.get_node_level_set(first_new_node + i) = tree.get_feature_level_set(i, feature);
    ++n_candidates;
  }
  return Block().reduce(n_candidates, Plus());
}

struct WavePlan {
  int n_splits, n_expansions;
};

// While all known splits fit in the tree, their order does not matter, and no replay is needed.
INLINE WavePlan accept_all_splits(const Tree& tree, int first_new_node, int n_new_nodes, int n_splits) {
  WavePlan plan = {n_splits, 0};
  for (int first = 0; first < n_new_nodes; first += THREADS) {
    const int index = first_new_node + min(first + int(threadIdx.x), n_new_nodes - 1);
    Node& node = tree.get_nodes()[index];
    const bool is_split = first + threadIdx.x < n_new_nodes && node.split.gain > 0;
    const bool is_expanded = is_split && needs_expansion(tree, node);
    const Scan<int> scan = Block().scan(is_split | is_expanded << 16);
    if (is_split) tree.get_split_nodes()[node.split_index = plan.n_splits + (scan.before & 0xFFFF)] = index;
    if (is_expanded) tree.get_expanded_nodes()[plan.n_expansions + (scan.before >> 16)] = index;
    plan = {plan.n_splits + (scan.total & 0xFFFF), plan.n_expansions + (scan.total >> 16)};
  }
  return plan;
}

struct QueueEntry {
  double gain;
  int leaf, node;

  INLINE bool precedes(QueueEntry other) const {
    return gain > other.gain || (gain == other.gain && leaf < other.leaf);
  }
};

INLINE QueueEntry select_first_entry(QueueEntry entry) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const QueueEntry other = {__shfl_xor_sync(ALL_LANES, entry.gain, step),
                              __shfl_xor_sync(ALL_LANES, entry.leaf, step),
                              __shfl_xor_sync(ALL_LANES, entry.node, step)};
    if (other.precedes(entry)) entry = other;
  }
  return entry;
}

// By one warp. Lane `i` keeps the best of the leaves `i, i + 32, ...` in registers.
//
// Everything up to the first split that needs expansion is certain, and the rest is speculative. Speculation
// stops where it would use the nodes that the remaining certain splits may need.
INLINE WavePlan replay_growth(const Tree& tree, int n_nodes) {
  const Grower& grower = tree.grower;
  Node* nodes = tree.get_nodes();
  int* queue = tree.select_state(grower.queue, grower.max_leaves);
  const int lane = get_lane_index(), max_splits = grower.max_leaves - 1;
  const QueueEntry no_entry = {0, grower.max_leaves, -1};
  const auto load_entry = [&](int leaf, int node) {
    return node < 0 ? no_entry : QueueEntry{nodes[node].split.gain, leaf, node};
  };
  QueueEntry lane_best = lane == 0 ? load_entry(0, 0) : no_entry;
  WavePlan plan = {};
  int max_wave_size = 1;
  while (plan.n_splits < max_splits) {
    const QueueEntry best = select_first_entry(lane_best);
    if (best.gain == 0) break;
    const int split_index = plan.n_splits++, left_child = nodes[best.node].left_child;
    if (lane == 0) tree.get_split_nodes()[split_index] = best.node;
    if (lane == 0) nodes[best.node].leaf = best.leaf;
    if (plan.n_splits < max_splits && needs_expansion(tree, nodes[best.node])) {
      if (plan.n_expansions == 0) {
        max_wave_size = grower.max_expansions - n_nodes / 2 - (max_splits - plan.n_splits);
        if (!grower.caches_histograms) max_wave_size = min(max_wave_size, grower.n_slots / 2);
      }
      if (lane == 0) tree.get_expanded_nodes()[plan.n_expansions] = best.node;
      if (++plan.n_expansions >= max_wave_size) break;
    }

    const QueueEntry left = load_entry(best.leaf, left_child ? left_child : -1);
    const QueueEntry right = load_entry(split_index + 1, left_child ? left_child + 1 : -1);
    __syncwarp();
    if (lane == 0) queue[best.leaf] = left.node, queue[split_index + 1] = right.node;
    __syncwarp();
    QueueEntry column_best = left;
    if (split_index >= 32) {
      for (int leaf = best.leaf % 32 + 32 * lane; leaf <= split_index; leaf += 32 * 32) {
        const QueueEntry entry = load_entry(leaf, queue[leaf]);
        if (entry.precedes(column_best)) column_best = entry;
      }
      column_best = select_first_entry(column_best);
    }
    if (lane == best.leaf % 32) lane_best = column_best;
    if (lane == (split_index + 1) % 32 && right.precedes(lane_best)) lane_best = right;
  }
  return plan;
}

// Creates the children of the expanded nodes, and divides their rows into chunks.
INLINE void create_children(const Tree& tree, int first_new_node, int n_expansions) {
  const Grower& grower = tree.grower;
  int* partition_stops = tree.select_state(grower.partition_chunk_stops, grower.max_leaves);
  int* histogram_stops = tree.select_state(grower.histogram_chunk_stops, 2 * grower.max_leaves);
  u64 n_chunks = 0;  // Of the partition in the high half, and of the histograms in the low half.
  for (int first = 0; first < n_expansions; first += THREADS) {
    const int index = first + threadIdx.x, left_child = first_new_node + 2 * index;
    int partition_chunks = 0, histogram_chunks[2] = {};
    if (index < n_expansions) {
      Node& parent = tree.get_nodes()[tree.get_expanded_nodes()[index]];
      const int boundary = parent.start + parent.split.left_rows, new_slot = left_child / 2 + 1;
      const int larger_side = parent.stop - boundary > boundary - parent.start;
      const MonotonicConstraint constraint = tree.get_constraint(parent, parent.split.condition.feature);
      parent.left_child = left_child;
      partition_chunks = divide_up(parent.stop - parent.start, PASS_ROWS);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const bool is_subtracted = grower.caches_histograms && side == larger_side;
        Node child = {};
        child.start = child.next_position = side ? boundary : parent.start;
        child.stop = side ? parent.stop : boundary;
        child.depth = parent.depth + 1;
        const ValueBounds<float> bounds =
            constraint.bounds.select_child(side, constraint.sign, parent.split.separator);
        child.low = bounds.low, child.high = bounds.high;
        child.seed = draw_uint64(parent.seed, 1 + side);
        child.histogram_slot = is_subtracted              ? parent.histogram_slot
                               : grower.caches_histograms ? new_slot
                                                          : 2 * index + side;
        child.sibling_slot = is_subtracted ? new_slot : -1;
        child.leaf = side ? parent.split_index + 1 : parent.leaf;
        child.split_index = -1;
        tree.get_nodes()[left_child + side] = child;
        histogram_chunks[side] = is_subtracted ? 0 : divide_up(child.stop - child.start, CHUNK_ROWS);
      }
    }
    const u64 own_chunks = u64(partition_chunks) << 32 | histogram_chunks[0] + histogram_chunks[1];
    const Scan<u64> scan = Block().scan(own_chunks);
    const u64 stops = n_chunks + scan.before + own_chunks;
    n_chunks += scan.total;
    if (index >= n_expansions) continue;
    partition_stops[index] = stops >> 32;
    histogram_stops[2 * index] = int(stops) - histogram_chunks[1];
    histogram_stops[2 * index + 1] = int(stops);
  }
}

// Writes the finished tree's splits, for the host and for `assign_leaves`.
INLINE void record_splits(const Tree& tree, int n_nodes, int n_splits) {
  const Grower& grower = tree.grower;
  Node* nodes = tree.get_nodes();
  for (int i = threadIdx.x; i < n_nodes; i += THREADS) nodes[i].split_index = -1;
  __syncthreads();
  for (int i = threadIdx.x; i < n_splits; i += THREADS) nodes[tree.get_split_nodes()[i]].split_index = i;
  __syncthreads();
  const double gradient_scale = tree.get_gradient_scale(), hessian_scale = tree.get_hessian_scale();
  SplitRecord* records = tree.select_round(tree.round.splits, grower.max_leaves - 1);
  for (int i = threadIdx.x; i < grower.max_leaves - 1; i += THREADS) {
    records[i] = {0, 0, -1};
    if (grower.n_levels) tree.get_split_level_set(i) = {};
    if (i >= n_splits) continue;
    const Node& node = nodes[tree.get_split_nodes()[i]];
    const Condition condition = node.split.condition;
    if (tree.count_levels(condition.feature))
      tree.get_split_level_set(i) = tree.get_node_level_set(&node - nodes);
    records[i] = {node.split.gain / gradient_scale / gradient_scale * hessian_scale,
                  node.split.left_fraction,
                  node.leaf,
                  condition.feature,
                  condition.threshold,
                  condition.missing_left};
    const auto get_next = [&](int side) {
      return node.left_child ? nodes[node.left_child + side].split_index : -1;
    };
    tree.select_state(grower.branches, grower.max_leaves)[i] = {condition, get_next(0), get_next(1)};
  }
}

INLINE void plan_wave(const Tree& tree) {
  TreeState& state = tree.get_state();
  const int first_new_node = state.first_new_node, n_nodes = state.n_nodes, n_splits = state.n_splits;
  const bool used_replay = state.uses_replay;
  const int n_candidates = collect_best_splits(tree, first_new_node, n_nodes - first_new_node);
  const bool uses_replay = used_replay || n_splits + n_candidates >= tree.grower.max_leaves;
  WavePlan plan = {};
  if (!uses_replay) plan = accept_all_splits(tree, first_new_node, n_nodes - first_new_node, n_splits);
  else if (get_warp_index() == 0) plan = replay_growth(tree, n_nodes);
  plan = {Block().broadcast(plan.n_splits), Block().broadcast(plan.n_expansions)};

  if (plan.n_expansions > 0) create_children(tree, n_nodes, plan.n_expansions);
  else record_splits(tree, n_nodes, plan.n_splits);
  if (threadIdx.x > 0) return;
  state.first_new_node = n_nodes;
  state.n_nodes = n_nodes + 2 * plan.n_expansions;
  state.n_splits = plan.n_splits;
  state.n_waves += plan.n_expansions > 0;
  state.uses_replay = uses_replay;
  state.is_finished = plan.n_expansions == 0;
}
