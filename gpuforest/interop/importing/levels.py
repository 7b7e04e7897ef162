"""Turns the splits on categorical features into sets of levels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuforest.data import columns
from gpuforest.interop.importing.nodes import SourceNodes
from gpuforest.interop.importing.source import SourceModel


class SourceLevels(NamedTuple):
    """The levels of one feature."""

    names: list[str]
    codes: np.ndarray
    """Ascending: the code of each level in the source's splits."""


def find_levels(source: SourceModel, nodes: SourceNodes) -> dict[int, SourceLevels]:
    """Return the levels by feature.

    If the source has no `categories` for a feature, its levels are the listed codes, and one for every other code.
    """
    levels = {
        feature: SourceLevels(_format_levels(values, feature), np.arange(len(values)))
        for feature, values in source.categories.items()
    }
    code_features = nodes.feature[nodes.code_nodes]
    for feature in np.setdiff1d(nodes.feature[nodes.is_categorical], list(levels)).tolist():
        if ((nodes.feature == feature) & (nodes.left >= 0) & ~nodes.is_categorical).any():
            raise NotImplementedError(f"feature {feature} has both numeric and categorical splits.")
        codes = np.unique(nodes.codes[code_features == feature])
        codes = np.append(codes, codes.max(initial=-1) + 1)
        levels[feature] = SourceLevels(list(map(str, codes.tolist())), codes)
    for feature, (names, _) in levels.items():
        if len(names) > columns.MAX_LEVELS:
            raise NotImplementedError(
                f"feature {feature} has {len(names):,} levels, but at most {columns.MAX_LEVELS:,} are allowed."
            )
    return levels


def _format_levels(values: Sequence[Any], feature: int) -> list[str]:
    """Return the text with which a dataframe's cells are matched."""
    cells = np.array([str(value) if hasattr(value, "closed") else value for value in values], object)  # `pandas.cut`
    return columns.as_text(columns.normalize(columns.from_objects(cells, feature), feature)).to_pylist()


def find_right_levels(nodes: SourceNodes, splits: np.ndarray, bounds: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return bool (splits, levels): whether each of `splits`, which ascend and test one feature, sends a level right.

    An ordered category has numeric splits on its codes, with these upper `bounds`.
    """
    is_relevant = np.isin(nodes.code_nodes, splits) & np.isin(nodes.codes, codes)
    is_listed = np.zeros((len(splits), len(codes)), bool)
    is_listed[splits.searchsorted(nodes.code_nodes[is_relevant]), codes.searchsorted(nodes.codes[is_relevant])] = True
    by_list = is_listed == nodes.codes_go_right[splits, None]
    return np.where(nodes.is_categorical[splits, None], by_list, codes > bounds[:, None])
