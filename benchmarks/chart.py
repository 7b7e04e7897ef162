"""Plots the speedup in every case of the grid: `python -m benchmarks.chart TIMINGS IMAGE`."""

import sys

import numpy as np
from matplotlib.figure import Figure

from benchmarks.report import GPUFOREST, read_runs

LABELS = {
    "forest fit": "Forest fit",
    "forest predict": "Forest prediction\nwith error bars",
    "boosting fit": "Boosting fit",
    "boosting predict": "Boosting prediction",
}
_TICKS = (0.5, 1, 2, 5, 10, 20, 50)


def compute_speedups(runs):
    """Return the fastest peer's time over gpuforest's, indexed by table and row."""
    seconds = runs.pivot(index=["table", "row"], columns="library", values="seconds")
    return (seconds.drop(columns=GPUFOREST).min(axis=1) / seconds[GPUFOREST]).dropna()


def plot_speedups(speedups):
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes, rng = figure.subplots(), np.random.default_rng(0)
    axes.set(xscale="log", xlabel="Speedup over the fastest peer, on two CPU cores. Each dot is one case.")
    axes.set_xticks(_TICKS, [f"{tick}x" for tick in _TICKS])
    axes.set_yticks(range(len(LABELS)), LABELS.values())
    axes.minorticks_off()
    axes.axvline(1, color="gray", linewidth=1)
    for index, table in enumerate(LABELS):
        values = speedups[table]
        mean = np.exp(np.log(values).mean())
        axes.scatter(values, index + rng.uniform(-0.15, 0.15, len(values)), s=18, color="C0", alpha=0.6)
        axes.vlines(mean, index - 0.25, index + 0.25, color="black")
        axes.text(mean, index - 0.28, f"{mean:.1f}x", ha="center", va="bottom")
    axes.set_ylim(len(LABELS) - 0.5, -0.7)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    plot_speedups(compute_speedups(read_runs(sys.argv[1]))).savefig(sys.argv[2], dpi=110)
