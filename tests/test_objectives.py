import numpy as np
from numpy.testing import assert_allclose

from gpuforest.objectives import SoftmaxObjective


def test_softmax_gradient_matches_finite_differences():
    scores, y, objective = np.random.default_rng(0).normal(size=(3, 9)), np.arange(9) % 3, SoftmaxObjective(3)
    objective = objective.adapt_to_scores(y, scores, None)
    terms, gradients, _ = objective.evaluate(y, scores, None, None)
    for step, gradient in zip(np.eye(3)[:, :, None] * 1e-7, gradients, strict=True):
        shifted_terms = objective.evaluate(y, scores + step, None, None)[0]
        assert_allclose(gradient, (shifted_terms - terms).sum(axis=0) / 1e-7, atol=1e-5)
