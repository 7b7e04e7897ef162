"""The settings under which a fitted model predicts. They belong to the estimator, and may change after `fit`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuforest.backends import choose_backend
from gpuforest.backends.protocol import Backend
from gpuforest.backends.workload import estimate_prediction
from gpuforest.data.table import Table
from gpuforest.inference.batch import Batch, RowCost, TileFunction
from gpuforest.inference.encoder import Encoder
from gpuforest.inference.inputs import open_input
from gpuforest.utils.arrays import Array
from gpuforest.utils.progress import track_progress


class InferenceContext(NamedTuple):
    device: str
    n_jobs: int | None
    verbose: bool | None
    estimator_name: str
    """For error messages."""

    def choose_backend(self, table: Table, cost: RowCost) -> Backend:
        return choose_backend(self.device, self.n_jobs, estimate_prediction(table, cost.n_traversals))

    def map_tiles(
        self, encoder: Encoder, table: Table, compute: TileFunction, cost: RowCost, description: str
    ) -> tuple[Array, ...]:
        """As `Encoder.map_tiles`, with the backend active and a progress bar labeled `description`."""
        backend = self.choose_backend(table, cost)
        with backend.activate(), track_progress(description, table.shape[0], self.verbose) as report_progress:
            return encoder.map_tiles(backend, table, compute, cost, report_progress, self.estimator_name)

    def predict_arrays(
        self, encoder: Encoder, X: Any, compute: Callable[[Batch], tuple[Array, ...]], cost: RowCost
    ) -> tuple[Array, ...]:
        """Call `compute` on binned tiles of `X`. Return its concatenated results, on the device of `X`."""
        return self.map_tiles(encoder, open_input(X), lambda batch, _: compute(batch), cost, "Predicting")

    def predict_array(self, encoder: Encoder, X: Any, compute: Callable[[Batch], Array], cost: RowCost) -> Array:
        """As `predict_arrays`, for a function that returns one array."""
        return self.predict_arrays(encoder, X, lambda batch: (compute(batch),), cost)[0]
