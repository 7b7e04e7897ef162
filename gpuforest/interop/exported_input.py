"""The float64 matrix that an exported model takes, and its categorical splits as lists of codes in that matrix."""

import re
import warnings
from typing import NamedTuple

import numpy as np

from gpuforest.data.schema import Schema
from gpuforest.inference.encoder import Encoder
from gpuforest.inspection.tree_view import Tree
from gpuforest.models.imported_encoder import ImportedEncoder
from gpuforest.trees.level_sets import find_right_levels
from gpuforest.utils.text import format_list

_CODE_PATTERN = re.compile("0|[1-9][0-9]{0,8}")
"""Fits the 32 bits of a category in Treelite."""
_NUMBER_PATTERN = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


class CategoryLists(NamedTuple):
    """A categorical split sends its listed codes one way, and every other number the other way."""

    is_categorical: np.ndarray
    listed_go_right: np.ndarray
    sizes: np.ndarray
    """These three are by node."""
    codes: np.ndarray
    """Node by node, ascending within a node."""


class ExportedInput(NamedTuple):
    schema: Schema
    level_codes: dict[int, np.ndarray]
    """By categorical feature: the number that stands for each level."""
    coded_features: list[int]
    """As in `ImportedEncoder`. For other features, an unknown code follows the missing values."""

    @classmethod
    def from_encoder(cls, encoder: Encoder) -> "ExportedInput":
        """Levels that are non-negative integers stand for themselves, so that a numeric table needs no conversion."""
        check_missing_value(encoder)
        schema, coded_features, uses_indices = encoder.schema, [], False
        if isinstance(encoder, ImportedEncoder):
            coded_features, uses_indices = encoder.coded_features.tolist(), encoder.arrays_hold_codes
        level_codes, recoded = {}, []
        for feature in np.flatnonzero(schema.categorical).tolist():
            levels = schema.levels[feature]
            level_codes[feature] = np.arange(len(levels))
            if feature in coded_features or (not uses_indices and all(map(_CODE_PATTERN.fullmatch, levels))):
                level_codes[feature] = np.array(levels, np.int64)
            elif not uses_indices and all(map(_NUMBER_PATTERN.fullmatch, levels)):
                recoded.append(schema.get_label(feature))
        if recoded:
            warnings.warn(
                f"The levels of columns {format_list(recoded)} are numbers, but not all are integers from 0 to "
                "999,999,999. The exported model takes the index of a level in schema_.levels, and not its value.",
                stacklevel=4,
            )
        return cls(schema, level_codes, coded_features)

    def describe_columns(self) -> list[dict[str, object]]:
        """Return the metadata from which a consumer can build the input: each column's name, kind and codes."""
        columns: list[dict[str, object]] = [
            {"name": self.schema.get_label(feature), "kind": kind} for feature, kind in enumerate(self.schema.kinds)
        ]
        for feature, codes in self.level_codes.items():
            columns[feature]["codes"] = dict(zip(self.schema.levels[feature], codes.tolist(), strict=True))
        return columns

    def list_categories(self, tree: Tree) -> CategoryLists:
        is_categorical = (tree.left >= 0) & np.isnan(tree.threshold)
        listed_go_right, entries = is_categorical & tree.missing_left, [np.empty((2, 0), np.int64)]
        for feature in np.unique(tree.feature[is_categorical]).tolist():
            splits = np.flatnonzero(is_categorical & (tree.feature == feature))
            goes_right = find_right_levels(tree._source, feature, splits)
            if feature in self.coded_features:
                listed_go_right[splits] = ~goes_right[:, -1]
            rows, levels = np.nonzero(goes_right == listed_go_right[splits, None])
            entries.append(np.stack([splits[rows], self.level_codes[feature][levels]]))
        nodes, codes = np.hstack(entries)
        sizes = np.bincount(nodes, minlength=len(tree.left))
        return CategoryLists(is_categorical, listed_go_right, sizes, codes[np.lexsort((codes, nodes))])


def check_missing_value(encoder: Encoder) -> None:
    if isinstance(encoder, ImportedEncoder) and encoder.missing_ranges is not None:
        raise ValueError(
            "An export requires NaN to be the only missing value; this imported model also treats a number as missing."
        )
