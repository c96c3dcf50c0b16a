"""The model as a Gaussian: probabilistic PCA (Tipping and Bishop), in the units of the input."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bigpca.blocks.base import FLOAT64, Block
from bigpca.blocks.dense import DenseBlock
from bigpca.errors import InputError
from bigpca.fit.projecting import Projection, project
from bigpca.model.matching import match
from bigpca.model.model import Model
from bigpca.passes.runner import Passes
from bigpca.sizes import format_size
from bigpca.sources.base import Source


def covariance(model: Model, budget: int, inverse: bool = False) -> np.ndarray:
    """The model's covariance matrix, or its inverse."""
    if (needed := 16 * model.n_features**2) > budget:
        raise InputError(f"A {model.n_features:,}-square matrix needs {format_size(needed)}. Raise memory.")
    variances, noise = _variances(model), model.noise_variance
    if inverse:
        _check_invertible(model)
        variances, noise = 1 / variances, 1 / noise if noise else 0.0
    matrix = model.components.T * (variances - noise) @ model.components
    matrix[np.diag_indices_from(matrix)] += noise
    scale = 1 / model.scale if inverse else model.scale
    matrix *= scale
    matrix *= scale[:, None]
    return matrix


def log_likelihoods(source: Source, model: Model, passes: Passes, lazy: bool = False) -> Source:
    """One column: each sample's log density."""
    model, source = match(model, source)
    _check_invertible(model)
    variances, noise, d = _variances(model), model.noise_variance, model.n_features
    log_volume = np.log(variances).sum() + (d - len(variances)) * np.log(noise or 1) + 2 * np.log(model.scale).sum()
    projection = Projection(model.scaling, model.components.T, FLOAT64, squares=True)
    density = _Density(variances, noise, float(log_volume + d * np.log(2 * np.pi)))
    return project(source, projection, passes, FLOAT64, lazy).map(density, 1, FLOAT64)


def _variances(model: Model) -> np.ndarray:
    return np.maximum(model.variances, model.noise_variance)


def _check_invertible(model: Model) -> None:
    lost = model.noise_variance <= 1e-13 * model.total_variance / model.n_features
    if model.variances[-1] == 0 or (lost and model.n_components < model.n_features):
        raise InputError(
            "The model's covariance is singular, because its components hold all the variance of the data in fewer "
            "dimensions than there are features. It has no likelihood or precision. Fit fewer components."
        )


@dataclass(frozen=True, eq=False)
class _Density:
    variances: np.ndarray
    noise: float
    constant: float

    def __call__(self, block: Block) -> Block:
        squares, lengths = block.to_array()[:, :-1] ** 2, block.to_array()[:, -1]
        outside = (lengths - squares.sum(axis=1)).clip(0) / self.noise if self.noise else 0
        return DenseBlock(-(squares @ (1 / self.variances) + outside + self.constant)[:, None] / 2, block.space)
