// Traverses trees of any size from global memory, and passes the leaves to an accumulator in the same kernel.
//
// A block takes a few rows through a sequence of trees, one chunk at a time. First its threads divide the
// (tree, row) pairs of the chunk, and leave the leaf indices in shared memory. Then they divide the
// (row, output) pairs, and accumulate in the order of the trees, so a result does not depend on its batch.
#include "predict.cuh"

// A step of a traversal is one dependent load, so a thread interleaves several.
constexpr int INTERLEAVED_TREES = 4;
static_assert(TREES_PER_THREAD % INTERLEAVED_TREES == 0, "a chunk is whole groups of interleaved trees");

// Row-major bins of `1 << log2_bin_bits` bits each. The largest value of that width represents missing.
// Single bits are gpuforest.data.packed_bins.PackedBins: none is missing, and each byte starts at its top.
struct PackedRows {
  u32* words;        // May be null if `order` is, and the traversal stages unpacked bins.
  const u16* bins;   // The source of `words`, as in `BinnedRows`.
  const i64* order;  // The row at each position; null for the identity.
  i64 n_rows;
  int n_features, n_words, log2_bin_bits;
};

struct Traversal {
  int start, stop;  // In the accumulator's sequence of trees.
  int chunk_size;   // At most TREES_PER_THREAD for each thread of a row.
  int log2_block_rows;
  // What a block keeps of its rows in shared memory. Unpacked bins take a third of the instructions to
  // traverse, and require numeric trees.
  bool stages_bins, stages_words;
};

INLINE u32 get_bin_mask(const PackedRows& rows) { return (1u << (1 << rows.log2_bin_bits)) - 1; }
INLINE i64 get_row(const PackedRows& rows, i64 position) {
  return rows.order ? rows.order[position] : position;
}

// `word` is the one that holds `feature`.
INLINE int unpack_bin(const PackedRows& rows, u32 word, u32 feature) {
  const u32 mask = get_bin_mask(rows), missing = max(mask, 2u), bit_order = mask == 1 ? 7 : 0;
  const u32 packed = word >> (feature << rows.log2_bin_bits ^ bit_order) % 32 & mask;
  return packed == missing ? MISSING_BIN_16 : packed;
}

// The leaves that one block has found in one chunk.
struct LeafChunk {
  const int* leaves;  // (trees, rows of the block); -1 where the accumulator does not need a tree.
  i64 first_position;
  int n_rows, log2_stride, start, stop;

  INLINE int get_leaf(int index, int block_row) const {
    return leaves[(index - start << log2_stride) + block_row];
  }
};

// `read_bin(tree, node)` returns the bin of this thread's row that the node compares.
template <class Accumulator, class ReadBin>
INLINE void traverse_chunk(const Trees& trees, const Accumulator& accumulator, i64 row, ReadBin read_bin,
                           int first, int stop, int step, int* leaves) {
  for (; first < stop; first += INTERLEAVED_TREES * step, leaves += INTERLEAVED_TREES * THREADS) {
    int tree_indices[INTERLEAVED_TREES];
    const u64* nodes[INTERLEAVED_TREES];
    u64 current[INTERLEAVED_TREES];
#pragma unroll
    for (int i = 0; i < INTERLEAVED_TREES; ++i) {
      const int index = first + i * step;
      tree_indices[i] = index < stop ? accumulator.get_tree(index, row) : -1;
      nodes[i] = get_nodes(trees, max(tree_indices[i], 0));
      current[i] = tree_indices[i] < 0 ? pack_leaf(0) : __ldg(nodes[i]);
    }
    for (bool is_active = true; is_active;) {
      is_active = false;
#pragma unroll
      for (int i = 0; i < INTERLEAVED_TREES; ++i) {
        const u32 child = choose_child(current[i], read_bin(tree_indices[i], current[i]));
        if (!is_leaf(current[i])) current[i] = __ldg(nodes[i] + child);
      }
#pragma unroll
      for (int i = 0; i < INTERLEAVED_TREES; ++i) is_active |= !is_leaf(current[i]);
    }
#pragma unroll
    for (int i = 0; i < INTERLEAVED_TREES; ++i) {
      leaves[i * THREADS + threadIdx.x] = tree_indices[i] < 0 ? -1 : get_left_child(current[i]) / 2;
    }
  }
}

// Copies one row into `staged[feature << log2_stride]`, from `n_threads` threads of which this is `rank`.
INLINE void stage_bins(const PackedRows& rows, i64 row, int rank, int n_threads, int log2_stride,
                       u16* staged) {
  if (!rows.words) {
#pragma unroll 8
    for (int feature = rank; feature < rows.n_features; feature += n_threads) {
      staged[feature << log2_stride] = __ldg(rows.bins + feature * rows.n_rows + row);
    }
    return;
  }
  const int bins_per_word = 32 >> rows.log2_bin_bits;
  for (int word = rank; word < rows.n_words; word += n_threads) {
    const u32 packed = __ldg(rows.words + row * rows.n_words + word);
    const int first = word * bins_per_word, stop = min(first + bins_per_word, rows.n_features);
    for (int feature = first; feature < stop; ++feature) {
      staged[feature << log2_stride] = unpack_bin(rows, packed, feature);
    }
  }
}

// `accumulator.get_tree(index, row)` maps the sequence to trees, or to -1 for one that `row` skips.
template <class Accumulator>
INLINE void traverse_trees(const Trees& trees, const PackedRows& rows, Traversal traversal, i64 row_block,
                           const Accumulator& accumulator) {
  extern __shared__ u32 staged[];  // (words or features, rows), so that lanes read different banks.
  __shared__ int leaves[TREES_PER_THREAD * THREADS];
  const int shift = traversal.log2_block_rows, threads_per_row = THREADS >> shift;
  const int block_row = threadIdx.x & ((1 << shift) - 1), rank_in_row = threadIdx.x >> shift;
  const i64 first_position = row_block << shift;
  const int n_rows = min(i64(1) << shift, rows.n_rows - first_position);
  const i64 row = block_row < n_rows ? get_row(rows, first_position + block_row) : 0;
  u16* bins = reinterpret_cast<u16*>(staged) + block_row;
  if (traversal.stages_bins) stage_bins(rows, row, rank_in_row, threads_per_row, shift, bins);
  for (int word = rank_in_row; traversal.stages_words && word < rows.n_words; word += threads_per_row) {
    staged[(word << shift) + block_row] = __ldg(rows.words + row * rows.n_words + word);
  }

  const u32 feature_bytes = sizeof(u16) << shift;
  const auto read_staged_bin = [=](int, u64 node) {
    return *reinterpret_cast<const u16*>(reinterpret_cast<const char*>(bins) +
                                         get_feature(node) * feature_bytes);
  };
  for (int start = traversal.start; start < traversal.stop; start += traversal.chunk_size) {
    const int first = start + rank_in_row, stop = min(start + traversal.chunk_size, traversal.stop);
    __syncthreads();
    if (block_row < n_rows && traversal.stages_bins) {
      traverse_chunk(trees, accumulator, row, read_staged_bin, first, stop, threads_per_row, leaves);
    } else if (block_row < n_rows) {
      const u32* words = traversal.stages_words ? staged + block_row : rows.words + row * rows.n_words;
      const int log2_stride = traversal.stages_words ? shift : 0;
      const auto read_packed_bin = [&](int tree, u64 node) {
        if (is_leaf(node)) return 0;
        const u32 feature = get_feature(node), word = (feature << rows.log2_bin_bits) / 32;
        return map_level(trees, tree, node, unpack_bin(rows, words[word << log2_stride], feature));
      };
      traverse_chunk(trees, accumulator, row, read_packed_bin, first, stop, threads_per_row, leaves);
    }
    __syncthreads();
    accumulator.add_chunk(LeafChunk{leaves, first_position, n_rows, shift, start, stop});
  }
}
