"""The methods that treat a model as a sum of trees: SHAP values, and exports to other libraries."""

from typing import TYPE_CHECKING, Any

from gpuforest.estimators.base import make_context
from gpuforest.inspection.contributions import predict_contributions
from gpuforest.interop.shap import export_to_shap
from gpuforest.utils.arrays import Array

if TYPE_CHECKING:
    import onnx
    import treelite


class ExportMixin:
    """For an `Estimator`."""

    def predict_contributions(self: Any, X: Any) -> Array:
        """Compute exact path-dependent SHAP values.

        They sum to the result of a regressor's `predict` or a forest's `predict_proba`. For boosting they sum to the
        score before the link: `decision_function`, or the logarithm of `predict` for a loss with a log link.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples, n_features + 1) or (n_samples, n_features + 1, n_outputs)
            The contribution of each feature, in training order, followed by the base value. There is an axis of
            outputs if the result that they sum to has one. It is a CuPy array if `X` is on a GPU.

        Raises
        ------
        ValueError
            If the model is not a sum of trees with constant leaves, as with linear leaves or projections.

        Examples
        --------
        >>> from gpuforest import RandomForestRegressor
        >>> forest = RandomForestRegressor(1, bootstrap=False).fit([[1, 0], [2, 0]], [10, 20])
        >>> forest.predict_contributions([[2, 0]]).round(6)
        array([[ 5.,  0., 15.]])
        """
        return predict_contributions(self.model_, make_context(self), X)

    def to_shap(self: Any) -> dict[str, Any]:
        """Export the trees for `shap.TreeExplainer`.

        Returns
        -------
        dict
            The `model` argument of `shap.TreeExplainer`.

        Raises
        ------
        ValueError
            If the model has category or time columns, or is not a sum of trees with constant leaves.
        """
        return export_to_shap(self.model_)

    def to_treelite(self: Any) -> "treelite.Model":
        """Export the model to Treelite. This requires the `treelite` extra.

        The input is a float64 matrix, as for `to_onnx`.

        Returns
        -------
        treelite.Model
            It predicts the targets, or the probabilities of `classes_`; for binary boosting, only of `classes_[1]`.

        Raises
        ------
        ValueError
            If the model is not a sum of trees with constant leaves, as with linear leaves or projections.
        """
        from gpuforest.interop.treelite_export import export_to_treelite

        return export_to_treelite(self.model_)

    def to_onnx(self: Any) -> "onnx.ModelProto":
        """Export the model to ONNX. This requires the `onnx` extra.

        The input `X` is a float64 matrix with the columns in training order, and NaN for a missing value. A category
        is the index of its level in `schema_.levels`, unless all levels of its column are non-negative integers,
        which stand for themselves. Where gpuforest averages both branches for a missing value, the export follows one.

        Returns
        -------
        onnx.ModelProto
            A regressor has the output `prediction`. A classifier has `label` and `probabilities`.

        Raises
        ------
        ValueError
            If the model is not a sum of trees with constant leaves, as with linear leaves or projections.
        """
        from gpuforest.interop.onnx_export import export_to_onnx

        return export_to_onnx(self.model_)
