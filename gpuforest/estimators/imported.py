"""`gpuforest.import_model`, and the estimators that it returns."""

import importlib.util
from typing import Any, ClassVar, NoReturn

from gpuforest.data.schema import Schema
from gpuforest.estimators.base import Estimator
from gpuforest.estimators.export_mixin import ExportMixin
from gpuforest.estimators.score_mixins import ScoreClassifierMixin, ScoreRegressorMixin
from gpuforest.models.boosting import BoostingModel
from gpuforest.models.imported_encoder import ImportedEncoder


class ImportedEstimator(ExportMixin, Estimator[BoostingModel]):
    _constraints: ClassVar = {name: Estimator._constraints[name] for name in ("device", "n_jobs", "verbose")}

    def __init__(self, *, device: str = "auto", n_jobs: int | None = None, verbose: bool | None = None) -> None:
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> NoReturn:
        """Raise an error, since the trees come from another library.

        Parameters
        ----------
        X : object
            Ignored.
        y : object
            Ignored.

        Raises
        ------
        TypeError
            Always.
        """
        raise TypeError(
            f"{type(self).__name__} cannot be fitted. Fit the model in its own library, and pass it to "
            "gpuforest.import_model."
        )

    @property
    def schema_(self) -> Schema:
        """The names, kinds and levels of the columns. One that holds the codes of a category is of kind "number"."""
        encoder = self.model_.encoder
        assert isinstance(encoder, ImportedEncoder)
        return encoder.get_input_schema(False)


class ImportedRegressor(ScoreRegressorMixin, ImportedEstimator):
    """A regressor that another library trained, as `import_model` returns it.

    Results are CuPy arrays if `X` is on a GPU, and NumPy arrays otherwise.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to predict. "auto" uses any CUDA device, except for small input.
    n_jobs : int or None, default=None
        Number of CPU threads. None means all cores.
    verbose : bool or None, default=None
        Whether to show a progress bar. If None, it is shown for long calls on a terminal.

    Examples
    --------
    >>> from sklearn.ensemble import ExtraTreesRegressor
    >>> import gpuforest
    >>> gpuforest.import_model(ExtraTreesRegressor(4).fit([[0], [1]], [5, 7])).predict([[1]]).tolist()
    [7.0]
    """

    _stored_name = "ImportedRegressor"


class ImportedClassifier(ScoreClassifierMixin, ImportedEstimator):
    """A classifier that another library trained, as `import_model` returns it.

    It has the parameters of `ImportedRegressor`. The scores of a forest, which `decision_function` returns, are its
    probabilities.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        As in `ImportedRegressor`.
    n_jobs : int or None, default=None
        As in `ImportedRegressor`.
    verbose : bool or None, default=None
        As in `ImportedRegressor`.

    Examples
    --------
    >>> from sklearn.ensemble import ExtraTreesClassifier
    >>> import gpuforest
    >>> gpuforest.import_model(ExtraTreesClassifier(4).fit([[0], [1]], ["no", "yes"])).predict([[1]]).tolist()
    ['yes']
    """

    _stored_name = "ImportedClassifier"


def import_model(model: Any) -> Any:
    """Convert an XGBoost, LightGBM or scikit-learn model to an estimator that makes the same predictions.

    It requires the `treelite` extra. The result needs neither that nor the original library.

    Parameters
    ----------
    model : object, str or path-like
        A fitted XGBoost or LightGBM estimator or booster, or a file from its `save_model`; a fitted scikit-learn
        random forest, extra trees, gradient boosting or histogram gradient boosting; or a `treelite.Model`.

    Returns
    -------
    ImportedRegressor or ImportedClassifier
        The fitted estimator. Its `calibrate` method adds error bars.

    Raises
    ------
    TypeError
        If `model` is of another type.
    ValueError
        If the model cannot be represented, such as one with linear leaves or several class targets.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn.ensemble import HistGradientBoostingRegressor
    >>> import gpuforest
    >>> X, y = make_friedman1(200, random_state=0)
    >>> original = HistGradientBoostingRegressor(max_iter=10).fit(X, y)
    >>> bool(abs(gpuforest.import_model(original).predict(X) - original.predict(X)).max() < 1e-9)
    True
    """
    if importlib.util.find_spec("treelite") is None:
        raise ImportError('import_model requires Treelite: pip install "gpuforest[treelite]"')
    from gpuforest.interop.importing.reading import read_model

    record = read_model(model)
    estimator = ImportedRegressor() if record.response.classes is None else ImportedClassifier()
    estimator._model = record
    return estimator
