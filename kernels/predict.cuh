// Fitted trees, binned rows, and the moments of the members' predictions.
#include "packed_node.cuh"

// gpuforest.trees.layout.Trees
struct Trees {
  const i64* offsets;
  const u64* nodes;
  const double* values;
  const i64* value_starts;  // Null unless the values are sparse.
  const int* value_outputs;
  const float* left_fractions;
  const i64* level_starts;
  const u16* level_bins;
  const u8* level_sets;  // May be null.
  i64 n_levels;
  int set_size, n_outputs;
};

struct BinnedRows {
  const u16* bins;  // (features, rows)
  i64 n_rows;
  int n_features;
};

INLINE const u64* get_nodes(const Trees& trees, int tree) {
  return trees.nodes + 2 * __ldg(trees.offsets + tree);
}

INLINE double get_leaf_value(const Trees& trees, int tree, int leaf, int output) {
  return __ldg(trees.values + (__ldg(trees.offsets + tree) + leaf) * trees.n_outputs + output);
}

// As `get_leaf_value`, for values that may be sparse.
INLINE double find_leaf_value(const Trees& trees, int tree, int leaf, int output) {
  if (!trees.value_starts) return get_leaf_value(trees, tree, leaf, output);
  const i64* range = trees.value_starts + __ldg(trees.offsets + tree) + leaf;
  for (i64 i = range[0]; i < range[1]; ++i) {
    if (trees.value_outputs[i] == output) return trees.values[i];
  }
  return 0;
}

INLINE int map_level(const Trees& trees, int tree, u64 node, int bin) {
  if (trees.n_levels == 0) return bin;
  const LevelBins level_bins(trees.level_starts,
                             trees.level_bins + (trees.level_sets ? 0 : tree * trees.n_levels),
                             get_feature(node));
  if (!trees.level_sets || bin >= level_bins.n_levels) return level_bins(bin);
  const i64 split = __ldg(trees.offsets + tree) + get_left_child(node) / 2;
  return __ldg(trees.level_sets + split * trees.set_size + bin / 8) >> bin % 8 & 1;
}

// The results of Backend.predict_mean_variance. An element is one (row, output).
struct Moments {
  double* means;      // (stages, elements)
  double* variances;  // (elements)
  const u8* counts;   // (members, blocks); null if every row uses every member.
  const int* blocks;  // (rows)
  i64 n_elements, n_blocks;
  int n_members;
};

INLINE bool uses_member(const Moments& moments, i64 row, int member) {
  return !moments.counts ||
         __ldg(moments.counts + member * moments.n_blocks + __ldg(moments.blocks + row)) == 0;
}

// A sum of differences from the first value, so that a large offset costs no precision.
struct CenteredSum {
  double origin, sum;

  INLINE double add_value(double value, int n_added) {
    if (n_added == 0) origin = value, sum = 0;
    sum += value - origin;
    return value - origin;
  }

  // NaN for no values.
  INLINE double compute_mean(int n_added) const {
    return n_added ? origin + sum / n_added : get_infinity() * 0;
  }
};

INLINE double compute_variance(double sum, double sum_of_squares, int n_added) {
  const double scatter = sum_of_squares - sum * sum / n_added;
  return (scatter < 0 ? 0 : scatter) / max(1, n_added - 1);
}
