// The 64-bit nodes that gpuforest/trees/layout.py describes.
#include "common.cuh"

INLINE u32 pack_condition(int threshold, bool missing_left) {
  return (threshold + missing_left) | u32(missing_left) << MISSING_LEFT_SHIFT;
}

INLINE u64 pack_node(u32 condition, int feature, int left_child) {
  return condition | u64(feature) << FEATURE_SHIFT | u64(left_child) << CHILD_SHIFT;
}

INLINE u64 pack_leaf(int node_index) { return pack_node(MISSING_BIN_16, 0, node_index); }

INLINE bool is_leaf(u64 node) { return u16(node) == MISSING_BIN_16; }
INLINE bool is_missing_left(u64 node) { return node >> MISSING_LEFT_SHIFT & 1; }
INLINE int get_threshold(u64 node) { return u16(node) - is_missing_left(node); }
INLINE int get_feature(u64 node) { return node >> FEATURE_SHIFT & FEATURE_MASK; }
INLINE int get_left_child(u64 node) { return node >> CHILD_SHIFT; }

INLINE int choose_child(u64 node, int bin) {
  static_assert(MISSING_LEFT_SHIFT == 16, "the comparison is in the upper half, which needs no masks");
  return get_left_child(node) + ((u32(bin) << 16) + (u32(node) & 1 << 16) > u32(node) << 16);
}
