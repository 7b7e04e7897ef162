// Exhaustive nearest-neighbor search, with a thread for each query.
//
// A pass accumulates the distances to several references in registers. All lanes read the same references,
// so each of those loads is one broadcast of 16 bytes, and the arithmetic bounds the time.
#include "common.cuh"

// gpuforest.data.points.References. The arrays by reference are padded to whole passes.
struct References {
  const float* coordinates;  // (coordinates, stride)
  const u32* words;          // (words, stride)
  const u32* sizes;          // The number of set bits.
  const float* caps;
  double bit_weight;
  int n_references, stride, n_coordinates, n_words;
};

// gpuforest.data.points.Queries
struct Queries {
  const float* coordinates;  // (coordinates, queries)
  const u32* words;          // (words, queries)
  const int* groups;         // This and the next may be null.
  const int* reference_groups;
  i64 n_queries;
};

template <class T>
class alignas(16) Pass {
 public:
  T values[REFERENCES_PER_PASS];
};

template <class T>
INLINE Pass<T> load_pass(const T* address) {
  return *reinterpret_cast<const Pass<T>*>(address);
}

INLINE void add_coordinates(const Queries& queries, i64 query, const References& references, int first,
                            float* distances) {
  for (int column = 0; column < references.n_coordinates; ++column) {
    const float coordinate = __ldg(queries.coordinates + column * queries.n_queries + query);
    const float cap = __ldg(references.caps + column);
    const Pass<float> origins = load_pass(references.coordinates + column * references.stride + first);
#pragma unroll
    for (int i = 0; i < REFERENCES_PER_PASS; ++i) {
      const float difference = coordinate - origins.values[i];
      distances[i] += fminf(difference * difference, cap);
    }
  }
}

INLINE void add_bits(const Queries& queries, i64 query, u32 query_size, const References& references,
                     int first, float* distances) {
  u32 n_common[REFERENCES_PER_PASS] = {};
  for (int word = 0; word < references.n_words; ++word) {
    const u32 bits = __ldg(queries.words + word * queries.n_queries + query);
    const Pass<u32> others = load_pass(references.words + word * references.stride + first);
#pragma unroll
    for (int i = 0; i < REFERENCES_PER_PASS; ++i) n_common[i] += __popc(bits & others.values[i]);
  }
#pragma unroll
  for (int i = 0; i < REFERENCES_PER_PASS; ++i) {
    const u32 n_either = query_size + __ldg(references.sizes + first + i) - n_common[i];
    const float tanimoto = float(n_either - n_common[i]) / float(max(n_either, 1u));
    distances[i] += tanimoto * tanimoto * float(references.bit_weight);
  }
}

// `result` is (N_NEIGHBORS, queries).
KERNEL(2) find_nearest_distances(Queries queries, References references, float* result) {
  const i64 query = get_global_index();
  if (query >= queries.n_queries) return;
  u32 query_size = 0;
  for (int word = 0; word < references.n_words; ++word) {
    query_size += __popc(__ldg(queries.words + word * queries.n_queries + query));
  }
  float nearest[N_NEIGHBORS];
#pragma unroll
  for (int rank = 0; rank < N_NEIGHBORS; ++rank) nearest[rank] = get_infinity();

  for (int first = 0; first < references.n_references; first += REFERENCES_PER_PASS) {
    float distances[REFERENCES_PER_PASS] = {};
    add_coordinates(queries, query, references, first, distances);
    if (references.n_words) add_bits(queries, query, query_size, references, first, distances);
#pragma unroll
    for (int i = 0; i < REFERENCES_PER_PASS; ++i) {
      float distance = distances[i];
      if (distance >= nearest[N_NEIGHBORS - 1] || first + i >= references.n_references) continue;
      if (queries.groups && queries.groups[query] == queries.reference_groups[first + i]) continue;
#pragma unroll
      for (int rank = 0; rank < N_NEIGHBORS; ++rank) {
        const float nearer = fminf(nearest[rank], distance);
        distance = fmaxf(nearest[rank], distance);
        nearest[rank] = nearer;
      }
    }
  }
#pragma unroll
  for (int rank = 0; rank < N_NEIGHBORS; ++rank) result[rank * queries.n_queries + query] = nearest[rank];
}
