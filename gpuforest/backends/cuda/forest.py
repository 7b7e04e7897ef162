"""Grows a forest in batches that fit the device. Each batch downloads while the next one grows."""

from collections import defaultdict

import cupy
import numpy as np

from gpuforest.backends.cuda.device_trees import get_device_trees
from gpuforest.backends.cuda.errors import is_out_of_memory
from gpuforest.backends.cuda.forest_batch import BatchGrower, estimate_tree_bytes, upload_job
from gpuforest.backends.cuda.launch_config import MAX_GRID_Y, check_training_rows
from gpuforest.backends.cuda.memory import get_free_bytes
from gpuforest.backends.cuda.transfers import Transfers
from gpuforest.backends.forest_collector import ForestCollector
from gpuforest.backends.protocol import ForestJob, GrownForest, ProgressCallback
from gpuforest.utils.arrays import Array

MAX_BATCH_SAMPLES = 1 << 26
"""Of trees times rows. Enough to fill a device, and few enough for positions to be 32-bit."""
MAX_LEVEL_READS = 1 << 34
"""Of bins, by one level of a batch of several trees, so that the host can respond to Ctrl-C between levels."""
_TREE_FIELDS = ("nodes", "values", "value_outputs", "left_fractions")


class _BatchDownloader:
    """Concatenates batches on the host, in the background: a full forest on a million rows takes gigabytes.

    While memory allows, it also keeps the trees on the device, where they will predict next.
    """

    def __init__(self, job: ForestJob, transfers: Transfers, max_resident_bytes: int) -> None:
        self._transfers, self._spare_bytes = transfers, max_resident_bytes
        self._collector = ForestCollector(job)
        self._resident: dict[str, list[Array]] = defaultdict(list)

    def add_batch(self, part: dict[str, Array]) -> None:
        self._transfers.wait()
        for name, destination in self._collector.reserve_part(part).items():
            if isinstance(part[name], np.ndarray):
                destination[...] = part[name]
            else:
                self._transfers.download(part[name], destination)
        for name in part.keys() & _TREE_FIELDS:
            self._resident[name].append(part[name])
            self._spare_bytes -= part[name].nbytes
        if self._spare_bytes < 0:
            self._resident.clear()

    def release_device_memory(self) -> bool:
        """Return whether there was any to release."""
        held_memory = self._transfers.is_running or bool(self._resident)
        self._transfers.wait()
        self._resident.clear()
        self._spare_bytes = -1
        return held_memory

    def finish(self) -> GrownForest:
        self._transfers.wait()
        grown = self._collector.finish()
        if self._resident:
            resident = {name: cupy.concatenate(self._resident.pop(name)) for name in list(self._resident)}
            get_device_trees(grown.trees, resident=resident)
        return grown


def grow_forest(job: ForestJob, report_progress: ProgressCallback) -> GrownForest:
    check_training_rows(job.X_binned.shape[1])
    shared, n_trees = upload_job(job), len(job.bags)
    free_bytes = get_free_bytes()
    batch_size = _choose_batch_size(job, free_bytes // 2)
    start = 0
    with Transfers() as transfers:
        downloader = _BatchDownloader(job, transfers, free_bytes // 4)
        while start < n_trees:
            stop = min(start + batch_size, n_trees)
            try:
                batch = BatchGrower(shared, job.select(start, stop)).grow()
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or (not downloader.release_device_memory() and stop - start == 1):
                    raise
                batch_size = max(1, (stop - start) // 2)
                continue
            downloader.add_batch(batch)
            del batch
            report_progress(stop - start)
            start = stop
        return downloader.finish()


def _choose_batch_size(job: ForestJob, max_bytes: int) -> int:
    n_features, n_rows = job.X_binned.shape
    limits = (
        max_bytes // estimate_tree_bytes(job),
        MAX_BATCH_SAMPLES // n_rows,
        MAX_LEVEL_READS // (n_rows * n_features * job.n_outputs),
        MAX_GRID_Y,
    )
    return max(1, min(limits))
