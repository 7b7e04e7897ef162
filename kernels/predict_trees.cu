// The kernels around `traverse_trees`: one for each accumulator, and those that prepare its input.
#include "predict_traversal.cuh"
#include "thread_groups.cuh"

// The largest threshold that separates two bins, which decides how many bits a bin needs. It starts at 0.
KERNEL(4) find_max_threshold(const u64* nodes, i64 n_nodes, u32* max_threshold) {
  u32 result = 0;
  for (i64 index = get_global_index(); index < n_nodes; index += i64(gridDim.x) * THREADS) {
    const u32 threshold = get_threshold(nodes[index]);
    if (threshold < MISSING_BIN_16 - 1) result = max(result, threshold);
  }
  result = Block().reduce(result, Max());
  if (threadIdx.x == 0) atomicMax(max_threshold, result);
}

// Bins above every threshold are equivalent, so they are clamped.
INLINE u32 pack_word(const PackedRows& rows, i64 row, int word) {
  const int bins_per_word = 32 >> rows.log2_bin_bits, first = word * bins_per_word;
  const u32 mask = get_bin_mask(rows);
  u32 packed = 0;
#pragma unroll 4
  for (int i = 0; i < min(bins_per_word, rows.n_features - first); ++i) {
    const u32 bin = __ldg(rows.bins + (first + i) * rows.n_rows + row);
    packed |= (bin == MISSING_BIN_16 ? mask : min(bin, mask - 1)) << (i << rows.log2_bin_bits);
  }
  return packed;
}

// A block per (THREADS rows, PACK_WORDS words), which it transposes so that the writes are coalesced too.
KERNEL(4) pack_rows(PackedRows rows) {
  __shared__ u32 tile[PACK_WORDS][THREADS + 1];
  const i64 first_row = i64(blockIdx.x) * THREADS;
  const int first_word = blockIdx.y * PACK_WORDS, n_words = min(PACK_WORDS, rows.n_words - first_word);
  const int n_rows = min(i64(THREADS), rows.n_rows - first_row);
#pragma unroll 4
  for (int word = 0; word < n_words && threadIdx.x < n_rows; ++word) {
    tile[word][threadIdx.x] = pack_word(rows, first_row + threadIdx.x, first_word + word);
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < n_rows * n_words; i += THREADS) {
    const u32 row = i / n_words, word = i % n_words;
    rows.words[(first_row + row) * rows.n_words + first_word + word] = tile[word][row];
  }
}

// Calls `store(tree, row, leaf, output)` for each of `n_outputs`.
template <class Store>
struct LeafWriter {
  const PackedRows& rows;
  int n_outputs;
  Store store;

  INLINE int get_tree(int index, i64) const { return index; }

  INLINE void add_chunk(const LeafChunk& chunk) const {
    const i64 row_elements = i64(chunk.n_rows) * n_outputs;
    for (i64 i = threadIdx.x; i < (chunk.stop - chunk.start) * row_elements; i += THREADS) {
      const u32 tree = chunk.start + u32(i) / u32(row_elements), element = u32(i) % u32(row_elements);
      const int block_row = element / n_outputs;
      store(tree, get_row(rows, chunk.first_position + block_row), chunk.get_leaf(tree, block_row),
            element % n_outputs);
    }
  }
};

// `leaf_indices` is (trees, rows).
KERNEL(4) store_leaf_indices(Trees trees, PackedRows rows, Traversal traversal, int* leaf_indices) {
  const auto store = [&](int tree, i64 row, int leaf, int) { leaf_indices[tree * rows.n_rows + row] = leaf; };
  traverse_trees(trees, rows, traversal, blockIdx.x, LeafWriter<decltype(store)>{rows, 1, store});
}

// `values` is (trees, rows, outputs).
KERNEL(4) store_leaf_values(Trees trees, PackedRows rows, Traversal traversal, double* values) {
  const auto store = [&](int tree, i64 row, int leaf, int output) {
    values[(tree * rows.n_rows + row) * trees.n_outputs + output] =
        find_leaf_value(trees, tree, leaf, output);
  };
  traverse_trees(trees, rows, traversal, blockIdx.x,
                 LeafWriter<decltype(store)>{rows, trees.n_outputs, store});
}

// The sequence is the rounds of one score.
struct ScoreAccumulator {
  const Trees& trees;
  double* scores;
  int score, n_scores;

  INLINE int get_tree(int round, i64) const { return round * n_scores + score; }

  INLINE void add_chunk(const LeafChunk& chunk) const {
    if (threadIdx.x >= chunk.n_rows) return;
    double& result = scores[chunk.first_position + threadIdx.x];
    double total = chunk.start == 0 ? 0 : result;
#pragma unroll 8
    for (int round = chunk.start; round < chunk.stop; ++round) {
      total += get_leaf_value(trees, get_tree(round, 0), chunk.get_leaf(round, threadIdx.x), 0);
    }
    result = total;
  }
};

// A block per (rows, score). `scores` is (n_scores, rows), and `rows.order` is null.
KERNEL(4) accumulate_scores(Trees trees, PackedRows rows, Traversal traversal, int n_scores, double* scores) {
  const int score = blockIdx.x % n_scores;
  const ScoreAccumulator accumulator = {trees, scores + score * rows.n_rows, score, n_scores};
  traverse_trees(trees, rows, traversal, blockIdx.x / n_scores, accumulator);
}

// The sums between chunks, by position and output. The first chunk initializes them.
struct MomentSums {
  double* origins;  // (stages, elements)
  double* sums;     // (stages, elements)
  double* squares;  // (elements)
  int* n_added;     // (elements)
};

// The sequence is member by member, and stage by stage within a member. A chunk holds whole members.
template <int N_STAGES>
struct MomentAccumulator {
  const Trees& trees;
  const PackedRows& rows;
  const Moments& moments;
  const MomentSums& state;

  INLINE int get_tree(int index, i64 row) const {
    const int member = index / N_STAGES;
    return uses_member(moments, row, member) ? index % N_STAGES * moments.n_members + member : -1;
  }

  INLINE void add_chunk(const LeafChunk& chunk) const {
    for (u32 i = threadIdx.x; i < chunk.n_rows * trees.n_outputs; i += THREADS) {
      add_element(chunk, i / trees.n_outputs, i % trees.n_outputs);
    }
  }

  INLINE void add_element(const LeafChunk& chunk, int block_row, int output) const {
    const i64 position = chunk.first_position + block_row, element = position * trees.n_outputs + output;
    CenteredSum stages[N_STAGES] = {};
    double squares = 0;
    int n_added = 0;
    if (chunk.start > 0) {
      for (int stage = 0; stage < N_STAGES; ++stage) {
        const i64 index = stage * moments.n_elements + element;
        stages[stage] = {state.origins[index], state.sums[index]};
      }
      squares = state.squares[element];
      n_added = state.n_added[element];
    }
#pragma unroll 4
    for (int member = chunk.start / N_STAGES; member < chunk.stop / N_STAGES; ++member) {
      double values[N_STAGES];  // Loaded unconditionally, so that the loads of several members overlap.
      for (int stage = 0; stage < N_STAGES; ++stage) {
        const int leaf = max(0, chunk.get_leaf(member * N_STAGES + stage, block_row));
        values[stage] = get_leaf_value(trees, stage * moments.n_members + member, leaf, output);
      }
      if (chunk.get_leaf(member * N_STAGES, block_row) < 0) continue;
      double difference = stages[0].add_value(values[0], n_added);
      for (int stage = 1; stage < N_STAGES; ++stage)
        difference += stages[stage].add_value(values[stage], n_added);
      squares += difference * difference;
      ++n_added;
    }

    if (chunk.stop < N_STAGES * moments.n_members) {
      for (int stage = 0; stage < N_STAGES; ++stage) {
        state.origins[stage * moments.n_elements + element] = stages[stage].origin;
        state.sums[stage * moments.n_elements + element] = stages[stage].sum;
      }
      state.squares[element] = squares;
      state.n_added[element] = n_added;
      return;
    }
    const i64 result = get_row(rows, position) * trees.n_outputs + output;
    double total = 0;
    for (int stage = 0; stage < N_STAGES; ++stage) {
      moments.means[stage * moments.n_elements + result] = stages[stage].compute_mean(n_added);
      total += stages[stage].sum;
    }
    moments.variances[result] = compute_variance(total, squares, n_added);
  }
};

KERNEL(4) accumulate_moments(Trees trees, PackedRows rows, Traversal traversal, Moments moments,
                             MomentSums state) {
  traverse_trees(trees, rows, traversal, blockIdx.x, MomentAccumulator<1>{trees, rows, moments, state});
}

KERNEL(4) accumulate_two_stage_moments(Trees trees, PackedRows rows, Traversal traversal, Moments moments,
                                       MomentSums state) {
  traverse_trees(trees, rows, traversal, blockIdx.x, MomentAccumulator<2>{trees, rows, moments, state});
}

// A thread per row. Until the last chunk, `means` and `variances` hold the sums of values and of their
// squares.
struct SparseMomentAccumulator {
  const Trees& trees;
  const PackedRows& rows;
  const Moments& moments;
  int* n_added;  // By row.

  INLINE int get_tree(int member, i64 row) const { return uses_member(moments, row, member) ? member : -1; }

  INLINE void add_chunk(const LeafChunk& chunk) const {
    if (threadIdx.x < chunk.n_rows) add_row(chunk, get_row(rows, chunk.first_position + threadIdx.x));
    if (chunk.stop < moments.n_members) return;
    __syncthreads();
    for (u32 i = threadIdx.x; i < chunk.n_rows * trees.n_outputs; i += THREADS) {
      const i64 row = get_row(rows, chunk.first_position + i / trees.n_outputs);
      const i64 element = row * trees.n_outputs + i % trees.n_outputs;
      moments.variances[element] =
          compute_variance(moments.means[element], moments.variances[element], n_added[row]);
      moments.means[element] /= n_added[row];
    }
  }

  INLINE void add_row(const LeafChunk& chunk, i64 row) const {
    double *sums = moments.means + row * trees.n_outputs,
           *squares = moments.variances + row * trees.n_outputs;
    int output = 0, n_members = 0;
    double sum = sums[0], square = squares[0];  // Most members agree, so one output's sums stay in registers.
    for (int member = chunk.start; member < chunk.stop; ++member) {
      const int leaf = chunk.get_leaf(member, threadIdx.x);
      if (leaf < 0) continue;
      const i64* range = trees.value_starts + __ldg(trees.offsets + member) + leaf;
      for (i64 i = __ldg(range), stop = __ldg(range + 1); i < stop; ++i) {
        const int next_output = __ldg(trees.value_outputs + i);
        const double value = __ldg(trees.values + i);
        if (next_output != output) {
          sums[output] = sum, squares[output] = square;
          output = next_output;
          sum = sums[output], square = squares[output];
        }
        sum += value, square += value * value;
      }
      ++n_members;
    }
    sums[output] = sum, squares[output] = square;
    n_added[row] += n_members;
  }
};

// The results and `n_added` start at 0.
KERNEL(4) accumulate_sparse_moments(Trees trees, PackedRows rows, Traversal traversal, Moments moments,
                                    int* n_added) {
  traverse_trees(trees, rows, traversal, blockIdx.x, SparseMomentAccumulator{trees, rows, moments, n_added});
}
