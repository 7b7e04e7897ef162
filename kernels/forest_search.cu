// The second step: the best threshold of each drawn feature, from its histograms.
#include "forest_histograms.cuh"
#include "forest_segments.cuh"

static_assert(MAX_COARSE_ROWS <= MAX_WARP_ROWS, "only warps use coarse histograms");
static_assert(HISTOGRAM_BINS == THREADS, "a block has a thread for each bin");

// Two classes in a pass, or eight with coarse histograms.
constexpr int WARP_SUMS_SIZE = 8 * (COARSE_HISTOGRAM_BINS + 1);

struct WarpScratch {
  u32 counts[HISTOGRAM_BINS + 1];
  int sums[WARP_SUMS_SIZE];
  u16 bins[MAX_WARP_ROWS];
};

template <int N_BINS>
INLINE void search_medium_node(const Job& job, const Batch& batch, const Node& node,
                               const NodeSummary& summary, BinRange range, WarpScratch& scratch,
                               FeatureSplit& split) {
  const HistogramBinning binning(job, node, split.feature, range, N_BINS);
  const HistogramBuilder<Warp, N_BINS / 32, u32, int> builder = {
      job,       batch,       {scratch.counts, scratch.sums, WARP_SUMS_SIZE}, binning, node.start,
      node.stop, scratch.bins};
  builder.search_node(summary, split);
}

static INLINE void search_with_warps(JobKind kind, Job job, Batch batch, const Level& level,
                                     const NodeSummary* summaries, FeatureSplit* splits) {
  specialize_arguments(kind, job, batch);
  __shared__ WarpScratch scratches[WARPS];
  const u32 task = Warp().group_rank(), index = task / job.max_features;
  if (index >= level.n_nodes || splits[task].feature < 0) return;
  const Node node = level.nodes[index];
  const Column column(job, batch, node.tree, splits[task].feature);
  WarpScratch& scratch = scratches[get_warp_index()];
  BinRange range = make_empty_range();
#pragma unroll 4
  for (int i = get_lane_index(); i < node.stop - node.start; i += 32) {
    include_bin(range, scratch.bins[i] = column[level.samples[node.start + i].row]);
  }
  range = merge_ranges(Warp(), range);
  if (range.low > range.high) return;
  if (node.stop - node.start <= MAX_COARSE_ROWS) {
    search_medium_node<COARSE_HISTOGRAM_BINS>(job, batch, node, summaries[index], range, scratch,
                                              splits[task]);
  } else {
    search_medium_node<HISTOGRAM_BINS>(job, batch, node, summaries[index], range, scratch, splits[task]);
  }
}

// A warp per (node, drawn feature).
KERNEL(3) search_medium_nodes_classes(Job job, Batch batch, Level level, const NodeSummary* summaries,
                                      FeatureSplit* splits) {
  search_with_warps(CLASSES, job, batch, level, summaries, splits);
}

KERNEL(3) search_medium_nodes_targets(Job job, Batch batch, Level level, const NodeSummary* summaries,
                                      FeatureSplit* splits) {
  search_with_warps(TARGETS, job, batch, level, summaries, splits);
}

KERNEL(3) search_medium_nodes_monotonic_target(Job job, Batch batch, Level level,
                                               const NodeSummary* summaries, FeatureSplit* splits) {
  search_with_warps(MONOTONIC_TARGET, job, batch, level, summaries, splits);
}

// A block per (segment, drawn feature). The segments of a node add their histograms in global memory, and the
// last to finish evaluates them. The dynamic shared memory holds `sums_size` ints.
KERNEL(4) search_segments(Job job, Batch batch, Level level, LargeNodes large, const NodeSummary* summaries,
                          FeatureSplit* splits, int sums_size) {
  using Builder = HistogramBuilder<Block, 1, u64, i64>;
  __shared__ u32 shared_counts[Builder::STRIDE];
  extern __shared__ int shared_sums[];
  const SegmentView segment(job, level, large, blockIdx.x / job.max_features);
  const int draw = blockIdx.x % job.max_features, n_segments = count_segments(job, segment.node);
  const i64 task = i64(segment.node_index) * job.max_features + draw;
  FeatureStatistics& statistics = large.feature_statistics[task];
  if (statistics.high_plus_one == 0) return;  // The node is pure, or the feature is not drawn or all missing.
  const BinRange range = {int(~statistics.complemented_low), int(statistics.high_plus_one) - 1};
  const NodeSummary& summary = summaries[segment.node_index];
  const OutputSet& outputs = summary.outputs;
  const Builder builder = {job,
                           batch,
                           {shared_counts, shared_sums, sums_size},
                           HistogramBinning(job, segment.node, splits[task].feature, range, HISTOGRAM_BINS),
                           segment.start,
                           segment.stop,
                           large.drawn_bins + draw * batch.n_positions + segment.start};
  if (n_segments == 1) return builder.search_node(summary, splits[task]);

  const i64 slot = i64(segment.node.histogram_slot) * job.max_features + draw;
  u64* counts = large.histograms + slot * (1 + job.n_outputs) * Builder::STRIDE;
  const auto get_sums = [=](int output) { return counts + i64(1 + output) * Builder::STRIDE; };
  const auto merge_histogram = [](u64* histogram, u64 entry, u64 missing) {
    if (entry != 0) atomicAdd(histogram + threadIdx.x, entry);
    if (missing != 0 && threadIdx.x == 0) atomicAdd(histogram + HISTOGRAM_BINS, missing);
  };
  builder.build_histograms(
      outputs,
      [&](const Builder::Counts& entries, u64 missing) { merge_histogram(counts, entries[0], missing); },
      [&](int output, const Builder::Sums& entries, i64 missing) {
        merge_histogram(get_sums(output), entries[0], missing);
      });
  if (!Block().arrive_last(&statistics.n_arrived, n_segments)) return;

  Builder::Evaluator evaluator;
  evaluator.set_counts({counts[threadIdx.x]}, counts[HISTOGRAM_BINS]);
  for (int output = outputs.first; output <= outputs.last; ++output) {
    if (!may_contain(outputs, output)) continue;
    evaluator.add_output({i64(get_sums(output)[threadIdx.x])}, get_sums(output)[HISTOGRAM_BINS],
                         get_constraint(job, summary, splits[task].feature));
  }
  builder.store_best_split(evaluator, summary, splits[task]);
}
