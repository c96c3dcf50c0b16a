"""Plots of a fit, as Matplotlib axes. Each takes a fitted estimator, or a folder that `bigpca fit` wrote."""

from bigpca.plot.features import loadings
from bigpca.plot.samples import biplot, pairs, scores, scores_3d
from bigpca.plot.spectrum import reconstruction_error, scree

__all__ = ["biplot", "loadings", "pairs", "reconstruction_error", "scores", "scores_3d", "scree"]
