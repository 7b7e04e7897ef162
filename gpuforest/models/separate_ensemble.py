"""An ensemble whose targets have separate trees."""

from dataclasses import dataclass, field

from gpuforest.inference.batch import Batch, RowCost
from gpuforest.models.ensemble import Ensemble, EnsembleMoments
from gpuforest.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class SeparateEnsemble(Ensemble):
    """Output `t` is the only output of `parts[t]`. The inherited `base_members`, `trees` and `projection` are None."""

    parts: list[Ensemble] = field(kw_only=True)

    def estimate_cost(self, return_members: bool = False) -> RowCost:
        n_bytes, n_traversals = map(sum, zip(*(part.estimate_cost(return_members) for part in self.parts), strict=True))
        return RowCost(2 * n_bytes, n_traversals)  # Concatenation copies the results.

    def predict_stages(self, batch: Batch) -> tuple[list[Array], Array]:
        xp = batch.backend.xp
        by_target, variances = zip(*(part.predict_stages(batch) for part in self.parts), strict=True)
        # A target has no second stage if the bias correction did not reduce its error.
        stages = [
            xp.concatenate([each[stage] if stage < len(each) else xp.zeros_like(each[0]) for each in by_target], axis=2)
            for stage in range(max(map(len, by_target)))
        ]
        return stages, xp.concatenate(variances, axis=1)

    def predict_moments(self, batch: Batch, out_of_bag: tuple[Array, Array] | None = None) -> EnsembleMoments:
        fields = zip(*(part.predict_moments(batch, out_of_bag) for part in self.parts), strict=True)
        return EnsembleMoments(*(batch.backend.xp.concatenate(columns, axis=1) for columns in fields))
