// The state of a batch of boosted trees that grow best-first, in waves. All of it stays on the device.
//
// A wave expands several leaves at once: it partitions their rows, builds the histograms of the smaller
// children, obtains the larger ones' by subtraction, and evaluates all of them. Then it replays best-first
// growth over the gains known so far, to find the leaves that the next wave must expand. A replay that needs
// no expansion is the exact best-first tree, and nodes that it does not reach are ignored.
//
// Row y of a grid is a tree. Every phase divides its work among the blocks of that row, however many they
// are.
#include "split_evaluator.cuh"

constexpr int BINS = MISSING_BIN_8 + 1;
static_assert(BINS == THREADS, "a block has a thread for each bin");

using BinEvaluator = HistogramEvaluator<Warp, BINS / 32, u64, i64>;

struct alignas(8) QuantizedRow {
  int gradient;
  u32 count;
};

// The sums are signed, but only unsigned words have a 64-bit atomicAdd.
struct Histogram {
  u64 sums[BINS], counts[BINS];
};

// A row goes right if its bin exceeds the threshold, or if it is missing and `missing_left` is false.
struct Condition {
  int feature;
  u16 threshold, missing_left;
};

// The levels that go right. A split on levels compares a level's bit with the threshold 0.
struct LevelSet {
  u32 words[LEVEL_SET_WORDS];
};

struct FeatureSplit {
  double gain;  // In quantized units. 0 if there is no split.
  Condition condition;
  float left_fraction;
  int left_rows;
  float separator;  // If the feature has a monotonic constraint.
};

struct Node {
  FeatureSplit split;
  u64 best_feature_key, seed;
  float low, high;  // The bounds on its mean gradient, in quantized units.
  int start, stop;  // In the row list of its depth's parity.
  int next_position, depth;
  int histogram_slot, sibling_slot;  // `sibling_slot` is -1, unless it is to be subtracted.
  int left_child;                    // 0 until the node is expanded.
  int leaf, split_index;             // As in `BoostedSplits`. `split_index` is -1 for a leaf.
};

// A split of the finished tree, for traversal. `next_` index splits, and are -1 for a leaf.
struct alignas(16) Branch {
  Condition condition;
  int next_left, next_right;
};

// gpuforest.trees.from_splits.BoostedSplits
struct SplitRecord {
  double gain;
  float left_fraction;
  int leaf, feature, threshold, missing_left;
};

// Zero before the first tree. The magnitudes and `n_root_rows` return to 0 after each use.
struct TreeState {
  u64 max_gradient_bits, max_hessian_bits;  // Non-negative doubles sort as their bits do.
  int n_root_rows, n_arrived;
  int first_new_node, n_nodes, n_splits, n_waves;
  bool uses_replay, is_finished;
};

// Arrays from `states` on have a leading axis of trees.
struct Grower {
  const u16* X_binned;
  u64* packed_bins;  // (training rows, groups): the histogram positions of GROUP_FEATURES features.
  const i64* level_starts;
  const int* monotonic_signs;  // Null if all are 0. See TreeParams.
  TreeState* states;
  QuantizedRow* quantized_rows;  // (training rows)
  int* row_lists;                // (2, training rows)
  u16* leaf_indices;             // (rows)
  Node* nodes;                   // (1 + 2 * max_expansions)
  u64* histograms;               // A Histogram for each (slot, feature).
  FeatureSplit* feature_splits;  // (2 * max_leaves, features), by new node.
  int* expanded_nodes;           // (max_leaves): the parents of the new nodes.
  int* partition_chunk_stops;    // (max_leaves): the prefix sum of their chunks of PASS_ROWS rows.
  int* histogram_chunk_stops;    // (2 * max_leaves): that of the new nodes' chunks of CHUNK_ROWS rows.
  int* split_nodes;              // (max_leaves), in the order of the splits.
  int* queue;                    // (max_leaves): the node of each leaf during a replay, or -1.
  Branch* branches;              // (max_leaves)
  u32* feature_level_sets;       // A LevelSet for each of `feature_splits`, if there are levels.
  u32* node_level_sets;          // Likewise for each node.
  u64* leaf_totals;              // (2, max_leaves); 0 between uses.
  i64 n_rows;
  int n_training_rows, n_features, n_groups, n_levels;
  int max_leaves, max_depth, max_expansions, n_slots;
  double l2_regularization;
  SplitConstraints constraints;
  bool caches_histograms;  // Otherwise a wave builds both children, and is limited to `n_slots / 2` leaves.
};

// The inputs and outputs of one round, each with a leading axis of trees.
struct Round {
  const double* gradients;
  const double* hessians;    // Null if all are 1.
  const bool* sampled_rows;  // Null if all are.
  const int* feature_ranks;  // Null if every node uses every feature. See FeatureSample.
  double* gradient_sums;
  double* hessian_sums;  // May be null.
  SplitRecord* splits;   // (max_leaves - 1)
  u8* level_sets;        // A LevelSet for each split, if there are levels.
  u64 seed;
  int n_tree_features, n_node_features;
  int first_tree;  // In the grower's arrays.
};

// This block's tree.
struct Tree {
  const Grower& grower;
  const Round& round;

  // The tree's part of one of the grower's arrays, and of one of the round's.
  template <class T>
  INLINE T* select_state(T* array, i64 size) const {
    return array + (round.first_tree + blockIdx.y) * size;
  }
  template <class T>
  INLINE T* select_round(T* array, i64 size) const {
    return array + blockIdx.y * size;
  }

  INLINE TreeState& get_state() const { return *select_state(grower.states, 1); }
  INLINE Node* get_nodes() const { return select_state(grower.nodes, 1 + 2 * grower.max_expansions); }
  INLINE int* get_expanded_nodes() const { return select_state(grower.expanded_nodes, grower.max_leaves); }
  INLINE int* get_split_nodes() const { return select_state(grower.split_nodes, grower.max_leaves); }

  // The level sets may be used only if there are levels.
  INLINE LevelSet& get_feature_level_set(int new_node, int feature) const {
    auto* sets = reinterpret_cast<LevelSet*>(grower.feature_level_sets);
    return select_state(
        sets, i64(2) * grower.max_leaves * grower.n_features)[i64(new_node) * grower.n_features + feature];
  }

  INLINE LevelSet& get_node_level_set(int node) const {
    return select_state(reinterpret_cast<LevelSet*>(grower.node_level_sets),
                        1 + 2 * grower.max_expansions)[node];
  }

  INLINE LevelSet& get_split_level_set(int split) const {
    return select_round(reinterpret_cast<LevelSet*>(round.level_sets), grower.max_leaves - 1)[split];
  }

  INLINE int count_levels(int feature) const {
    return grower.n_levels ? grower.level_starts[feature + 1] - grower.level_starts[feature] : 0;
  }

  // The mean gradients have the opposite order to the leaf values.
  INLINE MonotonicConstraint get_constraint(const Node& node, int feature) const {
    if (!grower.monotonic_signs) return MonotonicConstraint::make_inactive();
    return {-grower.monotonic_signs[feature], {node.low, node.high}};
  }

  INLINE int* get_row_list(int depth) const {
    return select_state(grower.row_lists, 2 * grower.n_training_rows) + depth % 2 * grower.n_training_rows;
  }

  INLINE Histogram& get_histogram(int slot, int feature) const {
    auto* histograms = reinterpret_cast<Histogram*>(grower.histograms);
    return select_state(histograms,
                        i64(grower.n_slots) * grower.n_features)[i64(slot) * grower.n_features + feature];
  }

  INLINE FeatureSplit* get_feature_splits(int new_node) const {
    return select_state(grower.feature_splits, i64(2) * grower.max_leaves * grower.n_features) +
           i64(new_node) * grower.n_features;
  }

  INLINE double get_gradient(int row) const {
    return select_round(round.gradients, grower.n_training_rows)[row];
  }

  INLINE double get_hessian(int row) const {
    return round.hessians ? select_round(round.hessians, grower.n_training_rows)[row] : 1;
  }

  INLINE double get_max_gradient() const {
    return Max()(__longlong_as_double(get_state().max_gradient_bits), MIN_RANGE);
  }

  INLINE double get_max_hessian() const {
    return Max()(__longlong_as_double(get_state().max_hessian_bits), MIN_RANGE);
  }

  INLINE double get_gradient_scale() const { return WEIGHT_UNIT * TARGET_UNIT / get_max_gradient(); }
  INLINE double get_hessian_scale() const { return WEIGHT_UNIT / get_max_hessian(); }

  INLINE i64 get_l2_weight() const {
    return __double2ll_rn(Min()(grower.l2_regularization * get_hessian_scale(), double(MAX_L2_WEIGHT)));
  }

  INLINE bool is_row_sampled(int row) const {
    return !round.sampled_rows || select_round(round.sampled_rows, grower.n_training_rows)[row];
  }

  INLINE bool is_feature_sampled(int feature) const {
    return !round.feature_ranks ||
           select_round(round.feature_ranks, grower.n_features)[feature] < round.n_tree_features;
  }

  INLINE bool is_feature_drawn(u64 seed, int feature) const {
    if (!round.feature_ranks) return true;
    const int offset = select_round(round.feature_ranks, grower.n_features)[feature] -
                       scale_to_range(seed, round.n_tree_features);
    return offset + (offset < 0 ? round.n_tree_features : 0) < round.n_node_features;
  }

  INLINE bool is_splittable(int n_rows, int depth) const {
    return n_rows / 2 >= grower.constraints.min_samples_leaf && depth < grower.max_depth;
  }

  INLINE int load_bin(int feature, i64 row) const {
    return __ldg(grower.X_binned + feature * grower.n_rows + row);
  }

  // `level_set` is null for a numeric feature. Every bin of a feature with levels is a level, or missing.
  INLINE static bool goes_right(Condition condition, const LevelSet* level_set, int bin) {
    if (level_set && bin < MISSING_BIN_8) bin = level_set->words[bin / 32] >> bin % 32 & 1;
    return bin >= MISSING_BIN_8 ? !condition.missing_left : bin > condition.threshold;
  }

  INLINE bool is_last_block() const { return Block().arrive_last(&get_state().n_arrived, gridDim.x); }
};
