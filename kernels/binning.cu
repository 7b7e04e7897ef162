// Maps values to bins. A lookup table over equal intervals of each feature's edges narrows the binary search
// to a few edges.
//
// Values are compared as *keys*: integers of the same size and order. CuPy compiles with -ftz=true, under
// which a subnormal float would compare as 0, and most cards are slow at float64.
#include "common.cuh"

// Maps a value to `(value - origin) * scale`, rounded down and clamped to [0, n_edges].
struct Intervals {
  double origin, scale;
  u32 first_step;  // A binary search from this step covers the edges of any one interval.
};

// gpuforest.data.bin_edges.BinEdges, for values of one type.
struct BinEdges {
  const i64* starts;
  const u8* edge_keys;   // For each feature, its edges and then infinity.
  const u8* range_keys;  // For each feature, `low` and `high`.
  const bool* complete;
  const bool* categorical;
  Intervals* intervals;
  u16* lookup_table;  // For each feature and interval, the number of edges that precede it.
};

struct Shape {
  i64 n_rows, row_stride, feature_stride;
  int n_features;
};

template <class To, class From>
INLINE To cast_bits(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

template <class Value, class Key>
struct FeatureEdges {
  static constexpr Key SIGN = Key(1) << (8 * sizeof(Key) - 1);
  static constexpr Key INFINITY_KEY = sizeof(Key) == 4 ? 0x7F800000 : Key(0x7FF0000000000000);

  const Key* keys;
  u16* lookup_table;
  Key low, high;
  Value origin, scale;
  int n_edges, first_step;
  bool complete, categorical;

  INLINE FeatureEdges(const BinEdges& all, int feature)
      : keys(reinterpret_cast<const Key*>(all.edge_keys) + all.starts[feature] + feature),
        lookup_table(all.lookup_table + all.starts[feature] + feature),
        low(reinterpret_cast<const Key*>(all.range_keys)[2 * feature]),
        high(reinterpret_cast<const Key*>(all.range_keys)[2 * feature + 1]),
        n_edges(all.starts[feature + 1] - all.starts[feature]),
        complete(all.complete[feature]),
        categorical(all.categorical[feature]) {}

  INLINE void set_intervals(const Intervals& intervals) {
    origin = intervals.origin, scale = intervals.scale, first_step = intervals.first_step;
  }

  // Converts between a sign and magnitude, and two's complement, in either direction.
  INLINE static Key convert_sign(Key bits) { return bits < 0 ? SIGN - bits : bits; }
  INLINE Value get_edge(int index) const { return cast_bits<Value>(convert_sign(keys[index])); }

  // Monotonic in `value`, also where the product overflows or is NaN.
  INLINE u32 find_interval(Value value) const {
    return fmin(fmax((value - origin) * scale, Value(0)), Value(n_edges));
  }

  // Without branches, so that the loads for several values overlap. The bin of NaN is arbitrary.
  template <int N>
  INLINE void count_lower_edges(const Value (&values)[N], u32 (&counts)[N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) counts[i] = __ldg(lookup_table + find_interval(values[i]));
    for (u32 step = first_step; step > 0; step /= 2) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const Key edge = __ldg(keys + min(counts[i] + step - 1, u32(n_edges)));
        if (edge < convert_sign(cast_bits<Key>(values[i]))) counts[i] += step;
      }
    }
  }

  INLINE int choose_bin(Value value, int n_lower_edges, u32& flags) const {
    const Key key = convert_sign(cast_bits<Key>(value)), magnitude = cast_bits<Key>(value) & ~SIGN;
    if (key < low || key > high || magnitude == INFINITY_KEY) {
      const bool is_nan = magnitude > INFINITY_KEY, is_outside = !is_nan && (key < low || key > high);
      flags = is_outside * OUT_OF_RANGE | (magnitude == INFINITY_KEY) * INFINITE;
      if (is_nan || (is_outside && categorical)) {
        flags |= complete * UNSEEN_MISSING;
        return MISSING_BIN_16;
      }
    }
    return categorical ? int(value) : n_lower_edges;
  }
};

using FloatEdges = FeatureEdges<float, int>;
using DoubleEdges = FeatureEdges<double, i64>;

// A block per feature. `all.intervals` starts at 0.
template <class Edges>
INLINE void fill_lookup_table(const BinEdges& all) {
  Edges feature(all, blockIdx.x);
  const int n_edges = feature.n_edges;
  const double origin = feature.get_edge(0), width = feature.get_edge(max(n_edges - 1, 0)) - origin;
  const double scale = width > 0 ? n_edges / width : 0;
  feature.set_intervals({origin, scale, 0});
  Intervals& result = all.intervals[blockIdx.x];
  if (threadIdx.x == 0) result.origin = origin, result.scale = scale;
  const auto count_preceding = [&](int interval) {
    return find_first(0, n_edges,
                      [&](int i) { return feature.find_interval(feature.get_edge(i)) >= interval; });
  };
  for (int interval = threadIdx.x; interval <= n_edges; interval += THREADS) {
    const int start = count_preceding(interval), size = count_preceding(interval + 1) - start;
    feature.lookup_table[interval] = start;
    if (size > 0) atomicMax(&result.first_step, 1u << (31 - __clz(size)));
  }
}

KERNEL(4) index_float_edges(BinEdges edges) { fill_lookup_table<FloatEdges>(edges); }
KERNEL(4) index_double_edges(BinEdges edges) { fill_lookup_table<DoubleEdges>(edges); }

// A block transposes a tile in shared memory, so that reads are coalesced in either layout. Then each warp
// bins one feature at a time. `flag_words` holds a zeroed byte for each row.
template <class Edges, class Value>
INLINE void bin_tile(const Value* values, Shape shape, const BinEdges& edges, u16* X_binned,
                     u32* flag_words) {
  static_assert(BINNING_TILE_FEATURES == 32, "a warp reads one row of a tile");
  constexpr int ROWS_PER_LANE = BINNING_TILE_ROWS / 32;
  __shared__ Value tile[BINNING_TILE_FEATURES][BINNING_TILE_ROWS + 1];
  const i64 first_row = i64(blockIdx.x) * BINNING_TILE_ROWS;
  const int first_feature = blockIdx.y * BINNING_TILE_FEATURES;
  const int n_rows = min(i64(BINNING_TILE_ROWS), shape.n_rows - first_row);
  const int n_features = min(BINNING_TILE_FEATURES, shape.n_features - first_feature);
  const Value* corner = values + first_row * shape.row_stride + first_feature * shape.feature_stride;
  if (shape.feature_stride != 1) {
#pragma unroll 8
    for (int feature = threadIdx.x / BINNING_TILE_ROWS; feature < n_features;
         feature += THREADS / BINNING_TILE_ROWS) {
      const int row = threadIdx.x % BINNING_TILE_ROWS;
      tile[feature][row] = __ldg(corner + min(row, n_rows - 1) + feature * shape.feature_stride);
    }
  } else if (get_lane_index() < n_features) {
#pragma unroll
    for (int i = 0; i < BINNING_TILE_ROWS / WARPS; ++i) {
      const int row = i * WARPS + get_warp_index(), feature = get_lane_index();
      tile[feature][row] = __ldg(corner + min(row, n_rows - 1) * int(shape.row_stride) + feature);
    }
  }
  __syncthreads();

  for (int feature = get_warp_index(); feature < n_features; feature += WARPS) {
    Edges feature_edges(edges, first_feature + feature);
    feature_edges.set_intervals(edges.intervals[first_feature + feature]);
    Value lane_values[ROWS_PER_LANE];
    u32 counts[ROWS_PER_LANE];
#pragma unroll
    for (int i = 0; i < ROWS_PER_LANE; ++i) lane_values[i] = tile[feature][i * 32 + get_lane_index()];
    feature_edges.count_lower_edges(lane_values, counts);
    u16* bins = X_binned + (first_feature + feature) * shape.n_rows + first_row;
#pragma unroll
    for (int i = 0; i < ROWS_PER_LANE; ++i) {
      const int row = i * 32 + get_lane_index();
      if (row >= n_rows) break;
      u32 flags = 0;
      bins[row] = feature_edges.choose_bin(lane_values[i], counts[i], flags);
      if (flags) atomicOr(flag_words + (first_row + row) / 4, flags << row % 4 * 8);
    }
  }
}

KERNEL(4) bin_floats(const float* values, Shape shape, BinEdges edges, u16* X_binned, u32* flag_words) {
  bin_tile<FloatEdges>(values, shape, edges, X_binned, flag_words);
}

KERNEL(4) bin_doubles(const double* values, Shape shape, BinEdges edges, u16* X_binned, u32* flag_words) {
  bin_tile<DoubleEdges>(values, shape, edges, X_binned, flag_words);
}
