"""`gpuforest screen`."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpuforest.cli.batches import InputBatch, InputStream
from gpuforest.cli.messages import print_field
from gpuforest.cli.options import PredictionJob
from gpuforest.cli.predict import join_columns, load_estimator, predict_columns
from gpuforest.cli.readers import locate_errors
from gpuforest.cli.screen_goals import GoalTexts
from gpuforest.cli.workbook_reader import is_workbook
from gpuforest.cli.writers import check_output_path, open_table_writer
from gpuforest.data.columns import materialize
from gpuforest.screening.plan import Plan, make_plan
from gpuforest.screening.pool import CandidatePool, Candidates
from gpuforest.screening.selection import select_shortlist
from gpuforest.utils.arrays import to_host


class _RowCache:
    """The input rows that are in the pool, so that the file is read only once."""

    def __init__(self) -> None:
        self._rows, self._table = np.empty(0, np.int64), None

    def update(self, batch: InputBatch, pool_rows: np.ndarray) -> None:
        """`pool_rows` are row indices in the file. Each is either in `batch` or already cached."""
        names = batch.features.column_names + [""] * len(batch.kept_columns)
        table = pa.table(
            [*batch.features.columns, *map(materialize, batch.kept_columns)],
            names,
            metadata=batch.features.schema.metadata,
        )
        is_retained, new_rows = np.isin(self._rows, pool_rows), np.sort(pool_rows[pool_rows >= batch.first_row])
        parts = [table.take(new_rows - batch.first_row)]
        if self._table is not None:
            parts.insert(0, self._table.filter(is_retained))
        self._rows = np.concatenate([self._rows[is_retained], new_rows])
        self._table = pa.concat_tables(parts).combine_chunks()

    def take(self, rows: np.ndarray) -> pa.Table:
        assert self._table is not None
        return self._table.take(np.searchsorted(self._rows, rows))


def _exclude_file(plan: Plan, job: PredictionJob) -> Plan:
    stream = InputStream(job, plan.estimator.schema_, n_output_columns=0)
    with locate_errors(stream.reader):
        return plan.exclude_rows(batch.features for batch in stream.iterate_batches("Reading --exclude"))


def run_screen(
    job: PredictionJob, k: int, goal_texts: GoalTexts, exclude: list[Path], exclude_sheet: str | None, **options: Any
) -> None:
    """`options` are arguments of `gpuforest.screen`."""
    check_output_path(job.output, *exclude)
    estimator = load_estimator(job)
    plan = make_plan(estimator, k, **goal_texts.parse(estimator), **options)
    stream, cache = InputStream(job, estimator.schema_, n_output_columns=0), _RowCache()
    if exclude_sheet is not None and not any(map(is_workbook, exclude)):
        raise ValueError("--exclude-sheet requires a workbook as --exclude.")
    for path in exclude:
        dialect = job.dialect._replace(sheet=exclude_sheet if is_workbook(path) else None)
        plan = _exclude_file(plan, job._replace(input=path, keep=[], dialect=dialect))
    pool = CandidatePool(plan)

    def make_output_table(candidates: Candidates) -> pa.Table:
        with pool.backend.activate():
            shortlist = select_shortlist(plan, candidates)
        rows = cache.take(shortlist.rows)
        n_features = rows.num_columns - len(stream.kept_names)
        results = {"row": shortlist.rows + 1, "score": shortlist.scores}
        if shortlist.feasibility is not None:
            results["feasibility"] = shortlist.feasibility
        results |= predict_columns(estimator, rows.select(range(n_features)), job.coverage)
        return join_columns(stream.kept_names, rows.columns[n_features:], results)

    with open_table_writer(job.output) as write:
        for batch in stream.iterate_batches("Screening"):
            with locate_errors(stream.reader):
                pool.add_batch(batch.features)
            cache.update(batch, to_host(pool.get_candidates().rows))
            if batch.first_row == 0:  # Raises for an invalid --coverage or --keep now, and not after the last row.
                make_output_table(pool.get_candidates().take(slice(1)))
        write(output := make_output_table(pool.get_candidates()))
    print_field("Shortlisted", f"{len(output):,} of {pool.n_rows:,} rows, into {job.output}")
