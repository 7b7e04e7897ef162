"""Selects the most promising of any number of candidates."""

from gpuforest.screening.search import screen
from gpuforest.screening.selection import Shortlist

__all__ = ["Shortlist", "screen"]
