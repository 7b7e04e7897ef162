"""The nodes of a Treelite model, as flat arrays."""

from typing import NamedTuple

import numpy as np
import treelite

from gpuforest.utils.arrays import compute_offsets

_LEAF, _CATEGORICAL_SPLIT = 0, 2
_LESS, _LESS_OR_EQUAL = 2, 3


class SourceNodes(NamedTuple):
    """The nodes of all trees, one tree after another. Arrays are (nodes,) unless they say otherwise."""

    tree_starts: np.ndarray
    """(trees + 1,). The first node of a tree is its root."""
    left: np.ndarray
    right: np.ndarray
    """Indices into these arrays; -1 at a leaf."""
    feature: np.ndarray
    threshold: np.ndarray
    is_strict: np.ndarray
    """Whether a value that equals the threshold goes right."""
    missing_left: np.ndarray
    is_categorical: np.ndarray
    codes_go_right: np.ndarray
    """The direction of a categorical split's listed codes. Every other code takes the opposite one."""
    codes: np.ndarray
    code_nodes: np.ndarray
    """These two are (listed codes,): each code, and the split that lists it."""
    cover: np.ndarray
    """The training weight, hessian or row count; 0 if the model records none."""
    gain: np.ndarray
    leaf_values: np.ndarray
    """(leaves, outputs), in the order of the nodes."""

    @classmethod
    def from_treelite(cls, model: treelite.Model, tree_indices: np.ndarray, n_outputs: int) -> "SourceNodes":
        """Read the trees at `tree_indices`, whose leaves have `n_outputs` values."""
        accessors = [model.get_tree_accessor(index) for index in tree_indices.tolist()]
        sizes = [int(accessor.get_field("num_nodes")[0]) for accessor in accessors]
        starts = compute_offsets(np.array(sizes))

        def read(name: str) -> np.ndarray:
            return np.concatenate([accessor.get_field(name) for accessor in accessors])

        def read_optional(name: str) -> np.ndarray:
            fields = [accessor.get_field(name) for accessor in accessors]
            return np.concatenate([part if len(part) else np.zeros(n) for part, n in zip(fields, sizes, strict=True)])

        def read_lists(name: str) -> tuple[np.ndarray, np.ndarray]:
            """Return the entries of every node's list, in the order of the nodes, and the node of each."""
            fields = [accessor.get_field(name) for accessor in accessors]
            begins, ends = (read(f"{name}_{bound}").astype(np.int64) for bound in ("begin", "end"))
            shifts = begins + np.repeat(compute_offsets(np.array(list(map(len, fields))))[:-1], sizes)
            shifts -= compute_offsets(ends - begins)[:-1]
            owners = np.repeat(np.arange(starts[-1]), ends - begins)
            return np.concatenate(fields)[np.arange(len(owners)) + shifts[owners]], owners

        node_types, operators = read("node_type"), read("cmp")
        is_leaf, is_categorical = node_types == _LEAF, node_types == _CATEGORICAL_SPLIT
        if not np.isin(operators[~is_leaf & ~is_categorical], [_LESS, _LESS_OR_EQUAL]).all():
            raise NotImplementedError("a numeric split must compare with < or <=.")
        left, right = (
            np.where(is_leaf, -1, read(name) + np.repeat(starts[:-1], sizes)) for name in ("cleft", "cright")
        )
        features, children = read("split_index").astype(np.int64), np.concatenate([left, right])
        n_references = np.bincount(np.append(children[children >= 0], starts[:-1]))
        if n_references.max() > 1 or len(n_references) > starts[-1] or features.max() >= model.num_feature:
            raise NotImplementedError("its nodes do not form trees on its features.")
        vectors, hessians = read_lists("leaf_vector")[0], read_optional("sum_hess")
        leaf_values = vectors if len(vectors) else read("leaf_value")[is_leaf]
        codes, code_nodes = read_lists("category_list")
        return cls(
            tree_starts=starts,
            left=left,
            right=right,
            feature=features,
            threshold=read("threshold").astype(np.float64),
            is_strict=operators == _LESS,
            missing_left=read("default_left").astype(bool),
            is_categorical=is_categorical,
            codes_go_right=read("category_list_right_child").astype(bool),
            codes=codes.astype(np.int64),
            code_nodes=code_nodes,
            cover=hessians if hessians.any() else read_optional("data_count").astype(np.float64),
            gain=read_optional("gain"),
            leaf_values=leaf_values.astype(np.float64).reshape(-1, n_outputs),
        )

    def find_trees(self, node_indices: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.tree_starts, node_indices, side="right") - 1
