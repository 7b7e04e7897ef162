// The gain of a split, its constraints and the tie-breaking rule, for forests and boosting alike.
#include "thread_groups.cuh"

// A packed count is `weight << bits | row_count`, so that one addition updates both. It is a u32 for up to
// CHUNK_ROWS rows, and a u64 for a whole table.
INLINE int get_row_count(u32 count) { return count & CHUNK_ROWS; }
INLINE int get_weight(u32 count) { return count >> COUNT_BITS; }
INLINE int get_row_count(u64 count) { return count & ((1 << WIDE_COUNT_BITS) - 1); }
INLINE i64 get_weight(u64 count) { return count >> WIDE_COUNT_BITS; }

INLINE void add_count(u32& total, u32 count) { total += count; }
INLINE void add_count(u64& total, u32 count) {
  total += u64(get_weight(count)) << WIDE_COUNT_BITS | get_row_count(count);
}

// The packed count of one row. `scale` is WEIGHT_UNIT over the maximum weight.
INLINE u32 pack_count(double weight, double scale) {
  return u32(max(1, __double2int_rn(weight * scale))) << COUNT_BITS | 1;
}

// Sums over the non-missing rows at or below a threshold, over the missing rows, and over all rows.
template <class T>
struct PartialSums {
  T below, missing, all;
};

constexpr float NO_GAIN = -1;

template <class Count>
struct ThresholdSplit {
  float gain;  // NO_GAIN if no direction for missing values satisfies the constraints.
  bool missing_left;
  Count left;
};

struct SplitConstraints {
  int min_samples_leaf;
};

// The bounds on a node's value, which the separators of its ancestors set.
template <class T>
struct ValueBounds {
  T low, high;

  INLINE static ValueBounds make_infinite() { return {T(-get_infinity()), T(get_infinity())}; }
  INLINE T clip(T value) const { return Min()(Max()(value, low), high); }

  INLINE ValueBounds select_child(bool is_right, int sign, T separator) const {
    const int side = is_right ? sign : -sign;
    return {side > 0 ? separator : low, side < 0 ? separator : high};
  }
};

// Restricts the splits of one node on one feature, for a single output. A node's value is its clipped mean.
struct MonotonicConstraint {
  int sign;  // Of the right child's value minus the left child's. 0 if the feature is unconstrained.
  ValueBounds<float> bounds;

  INLINE static MonotonicConstraint make_inactive() { return {0, ValueBounds<float>::make_infinite()}; }

  INLINE bool is_active() const {
    return sign != 0 || bounds.low > float(-get_infinity()) || bounds.high < float(get_infinity());
  }

  INLINE float compute_value(float sum, float weight) const { return bounds.clip(sum / weight); }

  // The midpoint of the children's values, which becomes a bound of both.
  INLINE float compute_separator(i64 left_sum, i64 sum, i64 left_weight, i64 right_weight) const {
    return (compute_value(left_sum, left_weight) + compute_value(sum - left_sum, right_weight)) * 0.5f;
  }
};

// The decrease in one output's squared error, times the node's weight. `complete_gain` applies the rest of a
// penalty.
struct UnconstrainedGain {
  INLINE float operator()(float left_sum, float right_sum, float left_weight, float right_weight) const {
    const float inverse = 1.0f / (left_weight * right_weight);
    const float difference = left_sum * right_weight - right_sum * left_weight;
    return difference * inverse * difference;
  }
};

// The same with values in place of means. It is NO_GAIN if they are equal or in the wrong order.
struct ConstrainedGain {
  MonotonicConstraint constraint;
  float node_value;

  // The node's `weight` includes the penalties of both children.
  INLINE ConstrainedGain(MonotonicConstraint constraint, float sum, float weight)
      : constraint(constraint), node_value(constraint.compute_value(sum, weight)) {}

  INLINE float operator()(float left_sum, float right_sum, float left_weight, float right_weight) const {
    const float inverse = 1.0f / (left_weight * right_weight);
    const float left_mean = left_sum * right_weight * inverse, right_mean = right_sum * left_weight * inverse;
    const float left_value = constraint.bounds.clip(left_mean),
                right_value = constraint.bounds.clip(right_mean);
    const float decrease = compute_decrease(left_mean, left_value) * left_weight +
                           compute_decrease(right_mean, right_value) * right_weight;
    const float step = right_value - left_value;
    return (constraint.sign ? step * constraint.sign > 0 : step != 0)
               ? decrease * (left_weight + right_weight)
               : NO_GAIN;
  }

  INLINE float compute_decrease(float mean, float value) const {
    return (value - node_value) * ((mean - node_value) + (mean - value));
  }
};

// Evaluates one threshold for both directions of the missing values, summed over outputs.
struct SplitEvaluator {
  float missing_right_gain = 0, missing_left_gain = 0;

  template <class Count, class Sum, class Gain = UnconstrainedGain>
  INLINE void add_output(PartialSums<Count> counts, PartialSums<Sum> sums, Gain gain = {},
                         i64 l2_weight = 0) {
    using Weight = decltype(get_weight(counts.all));
    const auto compute_gain = [&](Count left_count, Sum left_sum) {
      return gain(left_sum, sums.all - left_sum, get_weight(left_count) + Weight(l2_weight),
                  get_weight(counts.all - left_count) + Weight(l2_weight));
    };
    missing_right_gain += compute_gain(counts.below, sums.below);
    if (counts.missing == 0) return;
    missing_left_gain += compute_gain(counts.below + counts.missing, sums.below + sums.missing);
  }

  template <class Count>
  INLINE void require_child_weight(PartialSums<Count> counts, i64 min_weight) {
    const auto is_valid = [&](Count left) {
      return min(get_weight(left), get_weight(counts.all - left)) >= min_weight;
    };
    if (!is_valid(counts.below)) missing_right_gain = NO_GAIN;
    if (!is_valid(counts.below + counts.missing)) missing_left_gain = NO_GAIN;
  }

  template <class Count>
  INLINE ThresholdSplit<Count> choose_split(PartialSums<Count> counts, SplitConstraints constraints) const {
    const auto is_valid = [&](Count left) {
      return min(get_row_count(left), get_row_count(counts.all - left)) >= constraints.min_samples_leaf;
    };
    const float gain = is_valid(counts.below) ? missing_right_gain : NO_GAIN;
    const Count with_missing = counts.below + counts.missing;
    if (counts.missing != 0 && is_valid(with_missing) && missing_left_gain > gain) {
      return {missing_left_gain, true, with_missing};
    }
    return {gain, false, counts.below};
  }
};

// Converts an evaluator's gain to the decrease in penalized squared error.
INLINE double complete_gain(float gain, double sum, double weight, double l2_weight) {
  return (gain - sum * sum * l2_weight / (weight + l2_weight)) / (weight + 2 * l2_weight);
}

// Largest for the largest gain, and among equal gains for the lowest `index`. NO_GAIN maps to 0.
INLINE u64 pack_gain_key(float gain, u32 index) {
  return gain >= 0 ? u64(__float_as_uint(gain) + 1) << 32 | ~index : 0;
}

// -1 for NO_GAIN.
INLINE int get_key_index(u64 gain_key) { return ~u32(gain_key); }

// At a node without missing values, later ones follow the child with more weight.
INLINE bool choose_default_direction(bool any_missing, bool missing_left, i64 left_weight, i64 weight) {
  return any_missing ? missing_left : left_weight > weight - left_weight;
}

// Evaluates the threshold after each bin of a histogram. The thread of rank `r` owns bins `r * N` to
// `r * N + N - 1`. An empty bin ties with the one before it and so never wins: it needs no special case.
template <class Group, int N, class Count, class Sum>
struct HistogramEvaluator {
  Count below[N], missing, all;
  SplitEvaluator evaluators[N];

  // Where a histogram stores `bin`. The layout is transposed, so that threads read theirs coalesced.
  INLINE static int get_position(u32 bin) { return bin % N * Group::SIZE + bin / N; }

  INLINE void set_counts(const Count (&counts)[N], Count missing_count) {
    missing = missing_count;
    all = accumulate_bins(counts, below) + missing;
  }

  // Returns the output's total.
  INLINE Sum add_output(const Sum (&sums)[N], Sum missing_sum,
                        MonotonicConstraint constraint = MonotonicConstraint::make_inactive(),
                        i64 l2_weight = 0) {
    Sum sums_below[N];
    const Sum total = accumulate_bins(sums, sums_below) + missing_sum;
    if (constraint.is_active()) {
      add_gains(sums_below, missing_sum, total,
                ConstrainedGain(constraint, total, get_weight(all) + 2 * l2_weight), l2_weight);
    } else {
      add_gains(sums_below, missing_sum, total, UnconstrainedGain(), l2_weight);
    }
    return total;
  }

  // After the last output.
  INLINE void require_child_weight(i64 min_weight) {
#pragma unroll
    for (int i = 0; i < N; ++i) evaluators[i].require_child_weight(get_counts(i), min_weight);
  }

  // True in the one thread that owns the best of the first `n_thresholds`, and in none if none is valid.
  INLINE bool find_best_threshold(SplitConstraints constraints, int n_thresholds, int& best_bin,
                                  ThresholdSplit<Count>& best) const {
    u64 best_key = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int bin = Group().thread_rank() * N + i;
      const ThresholdSplit<Count> split = evaluators[i].choose_split(get_counts(i), constraints);
      const u64 key = pack_gain_key(split.gain, split.missing_left << 16 | bin);
      if (bin < n_thresholds && key > best_key) {
        best_key = key;
        best_bin = bin;
        best = split;
      }
    }
    return Group().reduce(best_key, Max()) == best_key && best_key != 0;
  }

 private:
  INLINE PartialSums<Count> get_counts(int i) const { return {below[i], missing, all}; }

  template <class Gain>
  INLINE void add_gains(const Sum (&sums_below)[N], Sum missing_sum, Sum total, Gain gain, i64 l2_weight) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      evaluators[i].add_output(get_counts(i), PartialSums<Sum>{sums_below[i], missing_sum, total}, gain,
                               l2_weight);
    }
  }

  template <class T>
  INLINE static T accumulate_bins(const T (&bins)[N], T (&cumulative)[N]) {
    T thread_total = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) cumulative[i] = thread_total += bins[i];
    const Scan<T> scan = Group().scan(thread_total);
#pragma unroll
    for (int i = 0; i < N; ++i) cumulative[i] += scan.before;
    return scan.total;
  }
};
