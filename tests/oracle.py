"""The oracle: a float64 LAPACK SVD of the explicitly imputed, centred and scaled matrix."""

import numpy as np


def standardise(x, center=True, scale=None, missing="error"):
    """A float64 copy of `x`, imputed, centred and scaled as `bigpca.PCA` would with these parameters."""
    x = np.array(x, np.float64)
    if missing != "error":
        for column in x.T:
            absent = np.isnan(column)
            observed = [0.0] if absent.all() else column[~absent]
            fill = {"mean": np.mean, "median": np.median}[missing](observed)
            column[absent] = np.clip(fill, min(observed), max(observed))
    mean, varies = x.mean(axis=0), x.min(axis=0) < x.max(axis=0)
    centred = (x - mean) * varies
    centred -= centred.mean(axis=0)
    z = centred if center else x
    if scale is not None:
        variance = centred.var(axis=0, ddof=1) if scale == "std" else mean * (1 - mean / 2)
        z = z * varies / np.sqrt(np.where(varies, variance, 1))
    return z


def assert_matches_svd(pca, x, **preprocessing):
    """The fit has the oracle's variances and total, and residuals that are under `tol` and no less than the truth."""
    x = np.asarray(x)
    z = standardise(x, **preprocessing)
    degrees, k = len(z) - 1, pca.n_components_
    singular = np.linalg.svd(z, compute_uv=False)
    truth, found, components = singular[:k] ** 2 / degrees, pca.explained_variance_, pca.components_.astype(float)
    real = found > 0
    assert np.all(pca.residuals_ <= (pca.tol or 1))
    np.testing.assert_allclose(components @ components.T, np.eye(k), atol=2e-6)
    np.testing.assert_array_less(np.abs(found - truth)[real], ((pca.residuals_ + 1e-13) * truth)[real])
    rounding = np.finfo(x.dtype if x.dtype.kind == "f" else float).eps * np.abs(np.nan_to_num(x) / pca.scale_).max()
    assert np.all(truth[~real] <= 1e-24 * truth[0] + (1 + z.shape[1] / len(z)) * rounding**2)
    np.testing.assert_allclose(pca.explained_variance_ratio_ * np.sum(z**2) / degrees, found, rtol=2e-5)
    if pca.solver_ in ("covariance", "randomized"):  # The QR solvers bound the error of singular triplets instead.
        runs = np.array_split(z, len(z) // 256 + 1)  # With some BLAS kernels one long sum would drift here too.
        image = sum(components[real] @ rows.T @ rows for rows in runs) / degrees
        residuals = np.linalg.norm(image - found[real, None] * components[real], axis=1) / found[real]
        own_rounding = 4 * np.finfo(float).eps * truth[0] / found[real]
        np.testing.assert_array_less(residuals, pca.residuals_[real] + own_rounding)
    else:
        np.testing.assert_allclose(np.linalg.norm(z @ components[real].T, axis=0), singular[:k][real], rtol=1e-4)


def assert_equal_up_to_sign(found, expected, atol):
    """Each column of `found` equals that of `expected`, or its negative."""
    np.testing.assert_allclose(found * np.sign(np.sum(found * expected, axis=0)), expected, atol=atol, rtol=0)
