// Traverses small numeric trees with one output entirely in shared memory, and accumulates in registers.
// A block keeps SMALL_TREE_ROWS rows, and loads one tile of trees at a time.
#include "predict.cuh"

constexpr int ROWS_PER_THREAD = SMALL_TREE_ROWS / THREADS;

// One leaf's part of a tree. A tree of up to L leaves is 2L compact nodes, followed by L values.
struct alignas(16) TreeChunk {
  u64 low, high;
};

struct SmallTrees {
  TreeChunk* chunks;  // (trees, max_leaves)
  int n_trees, max_leaves;
};

// A node in 32 bits. From the lowest bit: `MISSING - threshold`, the index of the left child, `missing_left`,
// and the feature. Adding a bin above the threshold carries into the index, which selects the right child.
// A leaf has the threshold `MISSING`, and is its own left child.
template <class Bin>
struct CompactNode {
  static constexpr u32 CHILD_BIT = sizeof(Bin) == 1 ? 8 : 15, MISSING = (1 << CHILD_BIT) - 1;
  static constexpr u32 MAX_NODES = 2 * SMALL_TREE_LEAVES, MISSING_LEFT = MAX_NODES << CHILD_BIT;
  static constexpr u32 FEATURE_UNIT = 2 * MISSING_LEFT;

  u32 bits;

  INLINE static CompactNode from_node(u64 node) {
    const u32 child = get_left_child(node) << CHILD_BIT;
    if (is_leaf(node)) return {child};
    const u32 complement = MISSING - min(u32(get_threshold(node)), MISSING - 1);
    return {complement | child | is_missing_left(node) * MISSING_LEFT | get_feature(node) * FEATURE_UNIT};
  }

  INLINE static u32 narrow_bin(u32 bin) { return bin == MISSING_BIN_16 ? MISSING : min(bin, MISSING - 1); }
  INLINE u32 get_leaf_index() const { return (bits >> CHILD_BIT) % MAX_NODES / 2; }

  template <bool HAS_MISSING>
  INLINE u32 choose_child(const Bin* row_bins) const {
    u32 bin = row_bins[bits / FEATURE_UNIT * SMALL_TREE_ROWS];
    if (HAS_MISSING && bin == MISSING && bits & MISSING_LEFT) bin = 0;
    return (bits + bin >> CHILD_BIT) % MAX_NODES;
  }
};

// Takes each of a thread's rows from the root to a leaf.
template <bool HAS_MISSING, class Bin, class GetRowBins>
INLINE void find_leaves(const CompactNode<Bin>* nodes, GetRowBins get_row_bins,
                        CompactNode<Bin> (&current)[ROWS_PER_THREAD]) {
#pragma unroll
  for (int i = 0; i < ROWS_PER_THREAD; ++i) current[i] = nodes[0];
  for (u32 combined_bits = current[0].bits; combined_bits & CompactNode<Bin>::MISSING;) {
    combined_bits = 0;
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; ++i) {
      current[i] = nodes[current[i].template choose_child<HAS_MISSING>(get_row_bins(i))];
      combined_bits |= current[i].bits;
    }
  }
}

template <class Bin>
INLINE void compact_tree(const Trees& trees, const SmallTrees& small) {
  const int tree = blockIdx.x, n_leaves = trees.offsets[tree + 1] - trees.offsets[tree];
  auto* nodes = reinterpret_cast<CompactNode<Bin>*>(small.chunks + i64(tree) * small.max_leaves);
  double* values = reinterpret_cast<double*>(nodes + 2 * small.max_leaves);
  for (int i = threadIdx.x; i < 2 * n_leaves; i += THREADS) {
    nodes[i] = CompactNode<Bin>::from_node(get_nodes(trees, tree)[i]);
    if (i < n_leaves) values[i] = get_leaf_value(trees, tree, i, 0);
  }
}

// A block per tree.
KERNEL(4) compact_8_bit_trees(Trees trees, SmallTrees small) { compact_tree<u8>(trees, small); }
KERNEL(4) compact_16_bit_trees(Trees trees, SmallTrees small) { compact_tree<u16>(trees, small); }

// Calls `add_value(i, tree, value)` for this thread's rows `first_row + i * THREADS`, in the order of the
// trees `first_tree, first_tree + tree_step, ...`. Rows past the end repeat the last row.
template <class Bin, class AddValue>
INLINE void traverse_small_trees(const SmallTrees& small, const BinnedRows& rows, i64 first_row,
                                 int first_tree, int tree_step, AddValue add_value) {
  extern __shared__ TreeChunk shared_chunks[];  // A tile of trees, then the bins.
  constexpr int BINS_PER_WORD = 4 / sizeof(Bin);
  // A thread's rows share words, so that each lane reads its own bank whatever the feature.
  Bin* thread_bins = reinterpret_cast<Bin*>(shared_chunks + SMALL_TREE_LEAVES) + threadIdx.x * BINS_PER_WORD;
  const auto get_row_bins = [=](int i) {
    return thread_bins + i / BINS_PER_WORD * THREADS * BINS_PER_WORD + i % BINS_PER_WORD;
  };
  bool has_missing = false;
#pragma unroll 4
  for (int feature = 0; feature < rows.n_features; ++feature) {
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; ++i) {
      const u32 bin =
          __ldg(rows.bins + feature * rows.n_rows + min(first_row + i * THREADS, rows.n_rows - 1));
      get_row_bins(i)[feature * SMALL_TREE_ROWS] = CompactNode<Bin>::narrow_bin(bin);
      has_missing |= bin == MISSING_BIN_16;
    }
  }
  has_missing = __any_sync(ALL_LANES, has_missing);

  const int tile_size = SMALL_TREE_LEAVES / small.max_leaves;
  for (int first = first_tree; first < small.n_trees; first += tile_size * tree_step) {
    const int n_trees = min(tile_size, divide_up(small.n_trees - first, tree_step));
    __syncthreads();
#pragma unroll 4
    for (u32 i = threadIdx.x; i < n_trees * small.max_leaves; i += THREADS) {
      const i64 tree = first + i / small.max_leaves * tree_step;
      shared_chunks[i] = small.chunks[tree * small.max_leaves + i % small.max_leaves];
    }
    __syncthreads();
    for (int index = 0; index < n_trees; ++index) {
      const auto* nodes = reinterpret_cast<const CompactNode<Bin>*>(shared_chunks + index * small.max_leaves);
      const double* values = reinterpret_cast<const double*>(nodes + 2 * small.max_leaves);
      CompactNode<Bin> current[ROWS_PER_THREAD];
      if (has_missing) find_leaves<true>(nodes, get_row_bins, current);
      else find_leaves<false>(nodes, get_row_bins, current);
#pragma unroll
      for (int i = 0; i < ROWS_PER_THREAD; ++i)
        add_value(i, first + index * tree_step, values[current[i].get_leaf_index()]);
    }
  }
}

// A block per (rows, score). `scores` is (n_scores, rows).
template <class Bin>
INLINE void sum_scores(const SmallTrees& small, const BinnedRows& rows, int n_scores, double* scores) {
  const int score = blockIdx.x % n_scores;
  const i64 first_row = i64(blockIdx.x / n_scores) * SMALL_TREE_ROWS + threadIdx.x;
  double totals[ROWS_PER_THREAD] = {};
  traverse_small_trees<Bin>(small, rows, first_row, score, n_scores,
                            [&](int i, int, double value) { totals[i] += value; });
#pragma unroll
  for (int i = 0; i < ROWS_PER_THREAD; ++i) {
    const i64 row = first_row + i * THREADS;
    if (row < rows.n_rows) scores[score * rows.n_rows + row] = totals[i];
  }
}

KERNEL(4) accumulate_8_bit_scores(SmallTrees small, BinnedRows rows, int n_scores, double* scores) {
  sum_scores<u8>(small, rows, n_scores, scores);
}

KERNEL(4) accumulate_16_bit_scores(SmallTrees small, BinnedRows rows, int n_scores, double* scores) {
  sum_scores<u16>(small, rows, n_scores, scores);
}

// For members of one stage.
template <class Bin>
INLINE void sum_moments(const SmallTrees& small, const BinnedRows& rows, const Moments& moments) {
  const i64 first_row = i64(blockIdx.x) * SMALL_TREE_ROWS + threadIdx.x;
  CenteredSum sums[ROWS_PER_THREAD] = {};
  double squares[ROWS_PER_THREAD] = {};
  int n_added[ROWS_PER_THREAD] = {};
  traverse_small_trees<Bin>(small, rows, first_row, 0, 1, [&](int i, int member, double value) {
    if (!uses_member(moments, min(first_row + i * THREADS, rows.n_rows - 1), member)) return;
    const double difference = sums[i].add_value(value, n_added[i]++);
    squares[i] += difference * difference;
  });
#pragma unroll
  for (int i = 0; i < ROWS_PER_THREAD; ++i) {
    const i64 row = first_row + i * THREADS;
    if (row >= rows.n_rows) break;
    moments.means[row] = sums[i].compute_mean(n_added[i]);
    moments.variances[row] = compute_variance(sums[i].sum, squares[i], n_added[i]);
  }
}

KERNEL(3) accumulate_8_bit_moments(SmallTrees small, BinnedRows rows, Moments moments) {
  sum_moments<u8>(small, rows, moments);
}

KERNEL(3) accumulate_16_bit_moments(SmallTrees small, BinnedRows rows, Moments moments) {
  sum_moments<u16>(small, rows, moments);
}
