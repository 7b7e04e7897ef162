// Builds the histograms of one feature over a range of positions, in shared memory.
#include "forest.cuh"

// Maps a node's own range of bins to histogram bins. A random threshold makes only two.
struct HistogramBinning {
  int low, shift, random_threshold;

  INLINE HistogramBinning(const Job& job, const Node& node, int feature, BinRange range, int n_bins)
      : low(range.low), shift(0), random_threshold(-1) {
    while ((range.high - low) >> shift >= n_bins) ++shift;
    if (job.random_thresholds) random_threshold = draw_threshold(range, node.seed, feature);
  }

  INLINE int get_histogram_bin(int bin) const {
    return random_threshold >= 0 ? bin > random_threshold : (bin - low) >> shift;
  }

  INLINE int get_threshold_after(int histogram_bin) const {
    if (random_threshold >= 0) return random_threshold;
    return min(low + ((histogram_bin + 1) << shift) - 1, MISSING_BIN_16 - 1);
  }
};

// A group's shared memory. A histogram has one more entry than bins, for missing values.
struct SharedHistograms {
  u32* counts;
  int* sums;  // As many classes as fit are filled in one pass over the rows.
  int sums_size;
};

// Each thread owns N bins. 32-bit atomics are native, so rows are added MAX_WARP_ROWS at a time, and then
// flushed to the owners' registers. The weight of a class cannot overflow, and needs no such flush.
template <class Group, int N, class Count, class Sum>
struct HistogramBuilder {
  using Evaluator = HistogramEvaluator<Group, N, Count, Sum>;
  using Counts = Count[N];
  using Sums = Sum[N];
  static constexpr int N_BINS = N * Group::SIZE, STRIDE = N_BINS + 1;

  const Job& job;
  const Batch& batch;
  SharedHistograms shared;
  HistogramBinning binning;
  int start, stop;
  const u16* bins;  // Of positions `start` onwards.

  // Calls `on_counts(counts, missing_count)`, and then `on_sums(output, sums, missing_sum)` for each output.
  template <class OnCounts, class OnSums>
  INLINE void build_histograms(const OutputSet& outputs, OnCounts on_counts, OnSums on_sums) const {
    const int outputs_per_pass = job.labels ? shared.sums_size / STRIDE : 1;
    for (int first = outputs.first; first <= outputs.last;) {
      const int n_outputs = min(outputs_per_pass, outputs.last + 1 - first);
      const bool with_counts = first == outputs.first;
      Count counts[N] = {}, missing_count = 0;
      Sum sums[N] = {}, missing_sum = 0;
      for (int chunk = start;; chunk += MAX_WARP_ROWS) {
        Group().sync();
        if (with_counts) clear_entries(shared.counts, STRIDE);
        if (chunk == start || !job.labels) clear_entries(shared.sums, n_outputs * STRIDE);
        Group().sync();
        add_rows(chunk, min(chunk + MAX_WARP_ROWS, stop), first, n_outputs, with_counts);
        Group().sync();
        if (with_counts) {
#pragma unroll
          for (int i = 0; i < N; ++i)
            add_count(counts[i], shared.counts[i * Group::SIZE + Group().thread_rank()]);
          add_count(missing_count, shared.counts[N_BINS]);
        }
        if (!job.labels) flush_sums(shared.sums, sums, missing_sum);
        if (Group::SIZE == Warp::SIZE || chunk + MAX_WARP_ROWS >= stop) break;  // A warp has only one chunk.
      }
      if (with_counts) on_counts(counts, missing_count);
      for (int i = 0; i < n_outputs; ++i) {
        if (!may_contain(outputs, first + i)) continue;
        if (job.labels) {
#pragma unroll
          for (int j = 0; j < N; ++j) sums[j] = missing_sum = 0;
          flush_sums(shared.sums + i * STRIDE, sums, missing_sum);
        }
        on_sums(first + i, sums, missing_sum);
      }
      for (first += n_outputs; first <= outputs.last && !may_contain(outputs, first);) ++first;
    }
  }

  INLINE void store_best_split(Evaluator& evaluator, const NodeSummary& summary, FeatureSplit& split) const {
    if (batch.min_leaf_weights) evaluator.require_child_weight(summary.min_leaf_weight);
    int bin;
    ThresholdSplit<Count> best;
    if (evaluator.find_best_threshold(job.constraints, job.random_thresholds ? 1 : N_BINS, bin, best)) {
      split = {get_weight(best.left),
               get_weight(evaluator.all),
               best.gain,
               split.feature,
               binning.get_threshold_after(bin),
               get_row_count(best.left),
               evaluator.missing != 0,
               best.missing_left};
    }
  }

  // For a range that is a whole node.
  INLINE void search_node(const NodeSummary& summary, FeatureSplit& split) const {
    Evaluator evaluator;
    build_histograms(
        summary.outputs, [&](const Counts& counts, Count missing) { evaluator.set_counts(counts, missing); },
        [&](int, const Sums& sums, Sum missing) {
          evaluator.add_output(sums, missing, get_constraint(job, summary, split.feature));
        });
    store_best_split(evaluator, summary, split);
  }

  template <class T>
  INLINE static void clear_entries(T* entries, int n_entries) {
    for (int i = Group().thread_rank(); i < n_entries; i += Group::SIZE) entries[i] = 0;
  }

  INLINE static void flush_sums(const int* histogram, Sums& sums, Sum& missing_sum) {
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += histogram[i * Group::SIZE + Group().thread_rank()];
    missing_sum += histogram[N_BINS];
  }

  INLINE void add_rows(int first_position, int stop_position, int first_output, int n_outputs,
                       bool with_counts) const {
    const int* values = batch.sums + (job.labels ? 0 : first_output * batch.n_positions);
#pragma unroll(N == 1 ? 4 : 1)  // Threads with several bins have no registers to spare.
    for (int position = first_position + Group().thread_rank(); position < stop_position;
         position += Group::SIZE) {
      const u32 count = __ldg(batch.counts + position);
      const int bin = bins[position - start], value = __ldg(values + position);
      const int entry =
          bin == MISSING_BIN_16 ? N_BINS : Evaluator::get_position(binning.get_histogram_bin(bin));
      if (with_counts) atomicAdd(shared.counts + entry, count);
      const u32 index = job.labels ? value - first_output : 0;
      if (index < n_outputs)
        atomicAdd(shared.sums + index * STRIDE + entry, job.labels ? get_weight(count) : value);
    }
  }
};
