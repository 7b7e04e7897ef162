"""Renders the results of `pytest --timings` as Markdown: `python -m benchmarks.report TIMINGS [PAGE.md]`."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

START_MARKER, END_MARKER = "<!-- make bench: start -->", "<!-- make bench: end -->"
GPUFOREST = "gpuforest"


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def build_row(label, runs):
    ours, peers = runs[runs["library"] == GPUFOREST].iloc[0], runs[runs["library"] != GPUFOREST]
    row = {"": label, GPUFOREST: format_duration(ours["seconds"])}
    if len(peers):
        row |= {peer.library: format_duration(peer.seconds) for peer in peers.itertuples()}
        row["speedup"] = peers["seconds"].min() / ours["seconds"]
        if pd.notna(ours.get("error")):
            row |= {
                "our error": f"{ours['error']:.4g}",
                "peers' errors": ", ".join(f"{error:.4g}" for error in peers["error"]),
            }
    if pd.notna(ours.get("note")):
        row["note"] = ours["note"]
    return row


def render_section(title, runs):
    table = pd.DataFrame([build_row(label, group) for label, group in runs.groupby("row", sort=False)])
    last_columns = [name for name in ("speedup", "our error", "peers' errors", "note") if name in table]
    table, summary = table[[*table.columns.drop(last_columns), *last_columns]], ""
    if "speedup" in table:
        speedups = table["speedup"].dropna()
        summary = f"Speedup: geometric mean {np.exp(np.log(speedups).mean()):.1f}x, minimum {speedups.min():.1f}x.\n\n"
        table["speedup"] = speedups.map("{:.2f}x".format)
    markdown = table.fillna("").to_markdown(index=False, disable_numparse=True)
    return f"### {title[0].upper()}{title[1:]}\n\n{summary}{markdown}\n"


def read_runs(path):
    """Read a JSON Lines file. Repeated timings of a call reduce to the median."""
    runs = pd.read_json(path, lines=True, dtype=False, precise_float=True)
    calls = runs.groupby(["table", "row", "library"], sort=False, as_index=False)
    return calls.last().assign(seconds=calls["seconds"].median()["seconds"])


def render(path):
    """Render one section for each `table` in the JSON Lines file."""
    return "\n".join(render_section(title, group) for title, group in read_runs(path).groupby("table", sort=False))


if __name__ == "__main__":
    tables = render(sys.argv[1])
    if len(sys.argv) == 2:
        print(tables)
    else:
        page = Path(sys.argv[2])
        text = page.read_text()
        before, after = text.partition(START_MARKER)[0], text.partition(END_MARKER)[2]
        page.write_text(f"{before}{START_MARKER}\n\n{tables}\n{END_MARKER}{after}")
