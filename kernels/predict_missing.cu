// Follows both children where a value is marginalized. A thread per (row, output, tree).
//
// Trees may be of any depth, so the stack keeps only the deepest STACK_SIZE pending right children. When it
// is empty but has overflowed, the traversal restarts from the root and skips the leaves already visited.
#include "predict.cuh"
#include "thread_groups.cuh"

constexpr int STACK_SIZE = 8;

struct PendingNodes {
  int indices[STACK_SIZE][THREADS];
  double weights[STACK_SIZE][THREADS];
};

// West's weighted form of Welford's update.
struct WeightedMoments {
  double weight = 0, mean = 0, scatter = 0;

  INLINE void add_value(double value, double value_weight) {
    if (value_weight == 0) return;
    weight += value_weight;
    const double difference = value - mean;
    mean += difference * (value_weight / weight);
    scatter += value_weight * difference * (value - mean);
  }
};

// The grid covers `n_tile_rows` rows from `first_row` in x, and trees from `first_tree` in y.
KERNEL(4) marginalize_missing(Trees trees, int first_tree, BinnedRows rows, i64 first_row, i64 n_tile_rows,
                              const bool* marginalized, double* means, double* variances) {
  __shared__ PendingNodes stack;
  if (get_global_index() >= n_tile_rows * trees.n_outputs) return;
  const i64 row = first_row + get_global_index() / trees.n_outputs;
  const int tree = first_tree + blockIdx.y, output = get_global_index() % trees.n_outputs;
  const u64* nodes = get_nodes(trees, tree);
  const float* left_fractions = trees.left_fractions + trees.offsets[tree];

  WeightedMoments moments;
  int node_index = 0, first_unvisited_leaf = 0, first_dropped_leaf = 0;
  u32 top = 0, n_pending = 0;
  double weight = 1;
  for (;;) {
    const u64 node = __ldg(nodes + node_index);
    if (is_leaf(node)) {
      moments.add_value(find_leaf_value(trees, tree, node_index / 2, output), weight);
      if (n_pending > 0) {
        --n_pending;
        node_index = stack.indices[--top % STACK_SIZE][threadIdx.x];
        weight = stack.weights[top % STACK_SIZE][threadIdx.x];
      } else if (first_dropped_leaf > 0) {
        first_unvisited_leaf = first_dropped_leaf;
        node_index = first_dropped_leaf = 0;
        weight = 1;
      } else {
        break;
      }
      continue;
    }
    const int feature = get_feature(node), bin = __ldg(rows.bins + feature * rows.n_rows + row);
    if (bin != MISSING_BIN_16 || !marginalized[feature]) {
      node_index = choose_child(node, map_level(trees, tree, node, bin));
      continue;
    }
    const int left = get_left_child(node), split = left / 2;
    const double fraction = left_fractions[split];
    if (split < first_unvisited_leaf) {
      node_index = left + 1;
      weight *= 1 - fraction;
      continue;
    }
    if (n_pending == STACK_SIZE) first_dropped_leaf = stack.indices[top % STACK_SIZE][threadIdx.x] / 2;
    else ++n_pending;
    stack.indices[top % STACK_SIZE][threadIdx.x] = left + 1;
    stack.weights[top++ % STACK_SIZE][threadIdx.x] = weight * (1 - fraction);
    node_index = left;
    weight *= fraction;
  }
  const i64 element = (tree * rows.n_rows + row) * trees.n_outputs + output;
  means[element] = moments.mean;
  variances[element] = Max()(0.0, moments.scatter / moments.weight);
}
