// SHAP values. gpuforest/trees/split_paths.py has the formula.
//
// A work item takes one row through every node of one tree, for one output and CONTRIBUTION_POINTS quadrature
// points. The order of the nodes does not depend on the row, so a warp of consecutive rows does not diverge.
// Trees may be of any depth, so the stacks are in global memory, interleaved by thread.
#include "predict.cuh"

constexpr int POINTS = CONTRIBUTION_POINTS;

// gpuforest.trees.split_paths.SplitPaths, with its quadrature rule.
struct SplitPaths {
  const double* covers;
  const int* previous_branches;
  const double* points;
  const double* weights;
  int n_passes;  // Of POINTS points each.
};

struct PathStacks {
  int* states;     // (depths, threads): `node_index << 2 | Direction`.
  double* values;  // (depths, 2, POINTS, threads)
  i64 n_threads;
};

// Items count rows fastest, and then passes, outputs and trees.
struct ContributionTask {
  const bool* marginalized;
  double* sums;  // (scores, outputs, features, rows)
  i64 first_item, stop_item;
  int n_scores;
};

enum Direction { LEFT, RIGHT, INACTIVE };

// One thread's state for one split on its path.
struct Frame {
  const PathStacks& stacks;
  int depth;

  INLINE int& get_state() const { return stacks.states[depth * stacks.n_threads + get_global_index()]; }
  INLINE double& get_probability(int point) const { return get_value(point); }
  // The probability of the right child until that is entered, and then the mean of the left child.
  INLINE double& get_pending(int point) const { return get_value(POINTS + point); }

  INLINE double& get_value(int index) const {
    return stacks.values[(i64(depth) * 2 * POINTS + index) * stacks.n_threads + get_global_index()];
  }
};

INLINE double compute_shift(int direction, double fraction) {
  return direction == LEFT ? 1 - fraction : direction == RIGHT ? -fraction : 0;
}

INLINE void accumulate_item(const Trees& trees, const SplitPaths& paths, const BinnedRows& rows,
                            const PathStacks& stacks, const ContributionTask& task, i64 item) {
  const i64 row = item % rows.n_rows, column = item / rows.n_rows / paths.n_passes;
  const int first_point = item / rows.n_rows % paths.n_passes * POINTS;
  const int tree = column / trees.n_outputs, output = column % trees.n_outputs;
  const i64 first_leaf = __ldg(trees.offsets + tree);
  const u64* nodes = get_nodes(trees, tree);
  const double *points = paths.points + first_point, *weights = paths.weights + first_point;
  double* sums = task.sums +
                 (i64(tree % task.n_scores) * trees.n_outputs + output) * rows.n_features * rows.n_rows + row;

  double current[POINTS];  // The node's probabilities on the way down, and its means on the way up.
#pragma unroll
  for (int i = 0; i < POINTS; ++i) current[i] = 1;
  for (int node_index = 0, depth = 0;; ++node_index) {
    for (u64 node = __ldg(nodes + node_index); !is_leaf(node); node = __ldg(nodes + node_index)) {
      const int left = get_left_child(node), feature = get_feature(node);
      const i64 split = first_leaf + left / 2;
      const int bin = __ldg(rows.bins + feature * rows.n_rows + row);
      const int previous = __ldg(paths.previous_branches + split);
      const bool is_active = previous < 0 ? bin != MISSING_BIN_16 || !task.marginalized[feature]
                                          : (Frame{stacks, previous / 2}.get_state() & 3) == previous % 2;
      const int direction =
          is_active ? choose_child(node, map_level(trees, tree, node, bin)) - left : INACTIVE;
      const double fraction = __ldg(trees.left_fractions + split), cover = __ldg(paths.covers + split);
      const double shift = compute_shift(direction, fraction);
      const Frame frame{stacks, depth++};
      frame.get_state() = node_index << 2 | direction;
#pragma unroll
      for (int i = 0; i < POINTS; ++i) {
        const double t = __ldg(points + i), probability = current[i];
        current[i] = probability * (fraction + shift * t * (1 / (t + (1 - t) * cover)));
        frame.get_probability(i) = probability;
        frame.get_pending(i) = probability - current[i];
      }
      node_index = left;
    }

    const double value = find_leaf_value(trees, tree, node_index / 2, output);
#pragma unroll
    for (int i = 0; i < POINTS; ++i) current[i] = value;

    while (depth > 0 && node_index % 2 == 0) {  // A right child completes its parent.
      const i64 split = first_leaf + node_index / 2 - 1;
      const Frame frame{stacks, --depth};
      const int state = frame.get_state();
      const double fraction = __ldg(trees.left_fractions + split), cover = __ldg(paths.covers + split);
      const double shift = compute_shift(state & 3, fraction);
      double total = 0;
#pragma unroll
      for (int i = 0; i < POINTS; ++i) {
        const double t = __ldg(points + i), reciprocal = 1 / (t + (1 - t) * cover);
        const double difference = frame.get_pending(i) - current[i];
        total += __ldg(weights + i) * reciprocal * reciprocal * frame.get_probability(i) * difference;
        current[i] += (fraction + shift * t * reciprocal) * difference;
      }
      node_index = state >> 2;
      if (shift != 0)
        atomicAdd(sums + get_feature(__ldg(nodes + node_index)) * rows.n_rows, shift * cover * total);
    }
    if (depth == 0) return;

    const Frame parent{stacks, depth - 1};
#pragma unroll
    for (int i = 0; i < POINTS; ++i) {
      const double left_mean = current[i];
      current[i] = parent.get_pending(i);
      parent.get_pending(i) = left_mean;
    }
  }
}

// The grid has `stacks.n_threads` threads, which stride over the items.
KERNEL(3) accumulate_contributions(Trees trees, SplitPaths paths, BinnedRows rows, PathStacks stacks,
                                   ContributionTask task) {
  for (i64 item = task.first_item + get_global_index(); item < task.stop_item; item += stacks.n_threads) {
    accumulate_item(trees, paths, rows, stacks, task, item);
  }
}
