"""The model as a Gaussian: probabilistic PCA (Tipping and Bishop), in the units of the input."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from bigpca.analysis.coordinates import coordinates, map_rows, reduce_rows
from bigpca.engine.fields import shared_field
from bigpca.engine.matching import match
from bigpca.engine.runner import Runner
from bigpca.engine.transform import blank_rows
from bigpca.errors import InputError
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.resources import format_size


def covariance(model: Model, budget: int, inverse: bool = False) -> np.ndarray:
    """Return the model's covariance matrix, or its inverse, if that fits in `budget` bytes."""
    needed = 16 * model.n_features**2
    if needed > budget:
        raise InputError(f"A {model.n_features:,}-square matrix needs {format_size(needed)}. Raise memory.")
    variances, noise = _variances(model), model.noise_variance
    if inverse:
        _check_invertible(model)
        variances = 1 / variances
        noise = 1 / noise if noise else 0.0
    matrix = model.components.T * (variances - noise) @ model.components
    matrix[np.diag_indices_from(matrix)] += noise
    scale = 1 / model.scale if inverse else model.scale
    matrix *= scale
    matrix *= scale[:, None]
    return matrix


def log_likelihoods(source: Source, model: Model, runner: Runner, lazy: bool = False) -> Source:
    """Return a view with one column, which holds each sample's log density, or NaN if it has no values."""
    n_fitted = model.n_features
    model, source = match(model, source, runner)
    _check_invertible(model)
    unscorable = shared_field(model, source).check_scores(source, model, n_fitted - model.n_features, runner)
    variances, noise = _variances(model), model.noise_variance
    n_left_out = model.n_features - model.n_components
    log_determinant = np.log(variances).sum() + n_left_out * np.log(noise or 1) + 2 * np.log(model.scale).sum()
    constant = float(log_determinant + model.n_features * np.log(2 * np.pi))
    density = partial(_log_density, variances, noise, constant)
    return blank_rows(map_rows(coordinates(source, model, runner, lazy), density, 1), unscorable)


def mean_log_likelihood(source: Source, model: Model, runner: Runner) -> float:
    """Return the mean log density of the samples that have one."""
    total, count = reduce_rows(log_likelihoods(source, model, runner), runner, _total_and_count, operator.add)
    if not count:
        raise InputError("No sample has a value for any of the model's features. Is this the right input?")
    return float(total / count)


def _total_and_count(first_row: int, values: np.ndarray) -> np.ndarray:
    return np.array([np.nansum(values), np.sum(~np.isnan(values))])


def _variances(model: Model) -> np.ndarray:
    """Return the variances along the components, none of which may be under the noise's."""
    return np.maximum(model.variances, model.noise_variance)


def _check_invertible(model: Model) -> None:
    no_noise = model.noise_variance <= 1e-13 * model.total_variance / model.n_features
    if model.variances[-1] == 0 or (no_noise and model.n_components < model.n_features):
        raise InputError(
            "The model's covariance is singular, because its components hold all the variance of the data in fewer "
            "dimensions than there are features. It has no likelihood or precision. Fit fewer components."
        )


def _log_density(variances: np.ndarray, noise: float, constant: float, values: np.ndarray) -> np.ndarray:
    """Return the log densities of rows of `coordinates`, as a column."""
    outside = values[:, -1] / noise if noise else 0
    return -(np.square(values[:, :-1]) @ (1 / variances) + outside + constant)[:, None] / 2
