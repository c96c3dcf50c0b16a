"""What all of bigpca's estimators share: fitting, transforming, saving, and scikit-learn's protocols."""

from __future__ import annotations

import copy
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, estimator_html_repr

from bigpca.analysis import choosing
from bigpca.engine.cache import cache_blocks, cache_packed
from bigpca.engine.fields import find_field
from bigpca.engine.incremental import Stream
from bigpca.engine.output.write import check_output
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.engine.transform import scores
from bigpca.errors import ConvergenceError, InputError
from bigpca.estimators.data import NumPyOrDask, PathOrZarr, deliver, is_dask_frame, open_data
from bigpca.io.labels import Labels
from bigpca.io.open import MatrixLike
from bigpca.io.source import Source
from bigpca.model.file import save_model
from bigpca.model.model import Model

if TYPE_CHECKING:
    from distributed import Client


class _NoModelYet(InputError, NotFittedError):
    """The batches so far give no model, as when they do not suit `scale`."""


def model_attribute(name: str, doc: str) -> Any:
    """Return a read-only property that gives the attribute `name` of an estimator's model."""
    return property(lambda self: getattr(self.model_, name), doc=doc)


def runtime_of(estimator: Estimator) -> Runtime:
    """Return the estimator's options on where work runs and what it may use."""
    return Runtime(
        memory=estimator.memory,
        client=estimator.client,
        n_jobs=estimator.n_jobs,
        device=getattr(estimator, "device", "cpu"),
        checkpoint=getattr(estimator, "checkpoint", None),
        progress=estimator.progress,
    )


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The base of bigpca's estimators. A subclass implements `_fit`. Fitted attributes are read from `model_`."""

    _fitted: Model | Stream  # A stream comes from `partial_fit`. Its model is computed when it is first needed.
    _fits_once = False  # Whether fitting is one fit of the input itself, which can then keep blocks for the scores.
    whiten: bool
    tol: float
    memory: str | float | None
    client: Client | None
    n_jobs: int | None
    progress: bool | None

    explained_variance_ratio_ = model_attribute("ratios", "Each component's share of the total variance.")
    n_components_ = model_attribute("n_components", "The number of components.")
    n_samples_ = model_attribute("n_samples", "The number of samples that were fitted.")
    residuals_ = model_attribute("residuals", "For each component, a bound on ‖Cv − λv‖/λ that allows for rounding.")
    solver_ = model_attribute("solver", "The solver that gave the result.")
    n_passes_ = model_attribute("n_passes", "How many times the data were read.")
    notes_ = model_attribute("notes", "Sentences on what was left out of the fit, and why.")

    @property
    def model_(self) -> Model:
        """The fitted model as bigpca holds it. It follows `whiten`, which may be changed without fitting again."""
        model = self._fitted_state()
        if isinstance(model, Stream):
            # `hasattr` and `repr` read attributes, so nothing but an AttributeError may escape.
            try:
                model = model.checked(self.tol)
            except ConvergenceError as error:
                model = replace(error.model, notes=(*error.model.notes, str(error)))
            except InputError as error:
                raise _NoModelYet(str(error)) from None
        whiten = bool(self.whiten)
        if model.whiten == whiten:
            return model
        return replace(model, whiten=whiten, parameters=model.parameters | {"whiten": whiten})

    @property
    def n_features_in_(self) -> int:
        """The number of features of the fitted data."""
        count, _ = self._input_features()
        return count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features of the fitted data, if they had any."""
        _, labels = self._input_features()
        if labels.names is None:
            raise AttributeError("The data that this was fitted on had no feature names.")
        return labels.names.astype(object)

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Find the components of `X`.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_features)
            The training data: anything that `bigpca.open` takes, or its result. It is never changed.
        y : ignored
            Accepted for scikit-learn's pipelines.

        Returns
        -------
        self : object
            The fitted estimator.

        Raises
        ------
        InputError
            If the data or a parameter cannot be used, or `memory` is too small.
        ConvergenceError
            If no method brings the residuals under `tol`. Its `model` is an estimator that holds the best fit.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> np.save("data.npy", np.random.default_rng(0).normal(size=(100, 5)))
        >>> bigpca.PCA(2).fit("data.npy").components_.shape
        (2, 5)
        """
        with Runner(runtime_of(self)) as runner, self._wrapping_best_fit():
            source = open_data(X, runner.runtime)
            self._fitted = self._fit(find_field(source.traits.field).select_for_fit(source), runner)
        return self

    def transform(self, X: MatrixLike, out: PathOrZarr | None = None) -> NumPyOrDask | None:
        """Compute the scores of `X`, its coordinates along the components.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_features)
            The samples. Features that have names are matched to the fitted ones by name.
        out : path or zarr.Array, optional
            Where to stream the scores. A path's ending picks the format: .npy, .zarr, .h5, .tsv, .csv or .parquet.

        Returns
        -------
        scores : ndarray or dask.array.Array of shape (n_samples, n_components), or None
            A NumPy array for data in memory, a lazy Dask array for other data, and None if `out` is given. After
            ``set_output(transform="pandas")`` it is a data frame, which is a lazy one for a Dask frame.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> pca = bigpca.PCA(2).fit(X)
        >>> pca.transform(X).shape
        (100, 2)
        >>> pca.transform(X, out="scores.npy")
        >>> np.load("scores.npy").shape
        (100, 2)
        """
        return self._transform(X, out)

    def fit_transform(self, X: MatrixLike, y: object = None, out: PathOrZarr | None = None) -> NumPyOrDask | None:
        """Fit on `X` and compute its scores, opening it only once.

        Parameters
        ----------
        X : path, array-like, data frame or Source of shape (n_samples, n_features)
            The training data, as for `fit`.
        y : ignored
            Accepted for scikit-learn's pipelines.
        out : path or zarr.Array, optional
            Where to stream the scores, as for `transform`. It is checked before the fit starts.

        Returns
        -------
        scores : ndarray or dask.array.Array of shape (n_samples, n_components), or None
            What `transform` returns.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> bigpca.PCA(2).fit_transform(X).shape
        (100, 2)
        """
        source = open_data(X, runtime_of(self))
        if out is not None:
            check_output(out, source)
        # Data that are slow to decode are decoded once for both steps, unless the scores are left for Dask to compute.
        keeps = out is not None and self._fits_once
        with cache_packed(source) as source, cache_blocks(source) if keeps else nullcontext(source) as source:
            return self.fit(source)._transform(X, out, source)

    def choose_k(self, fraction: float = 0.95) -> dict[str, int | None]:
        """Suggest how many of the fitted components to keep, by three rules.

        Parameters
        ----------
        fraction : float, default=0.95
            The share of the variance that the rule "variance" asks for.

        Returns
        -------
        counts : dict
            "variance" is the fewest components that explain `fraction`, or None if all together do not. "elbow" is the
            number before the bend of the scree plot. "noise_edge" is the number that stand above noise of equal
            variance in every feature, each by a Tracy–Widom test at 1%.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(500, 6)) * [9, 8, 1, 1, 1, 1]
        >>> bigpca.PCA(5).fit(X).choose_k(0.9)
        {'variance': 2, 'elbow': 2, 'noise_edge': 2}
        """
        model = self.model_
        return {
            "variance": choosing.components_for_variance(model, fraction),
            "elbow": choosing.elbow(model),
            "noise_edge": choosing.noise_edge(model),
        }

    def leading(self, n_components: int) -> Self:
        """Make a copy with only the first components. No data are read.

        Parameters
        ----------
        n_components : int
            How many to keep, from 1 to `n_components_`.

        Returns
        -------
        estimator : object
            A fitted estimator of the same class, equal to a fit of that many components.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> bigpca.PCA(4).fit(X).leading(2).n_components_
        2
        """
        return self._clone_with(choosing.cut(self.model_, n_components)).set_params(n_components=n_components)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one .npz file, which `bigpca.load` and the command line read.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced only if it is a model too.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> bigpca.PCA(2).fit(X).save("model.npz")
        >>> bigpca.load("model.npz").n_samples_
        100
        """
        save_model(self.model_, path)

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Make a fitted estimator from another's `model_`. To read a file, use `bigpca.load`.

        Parameters
        ----------
        model : Model
            The model, which also holds the parameters that it was fitted with.

        Returns
        -------
        estimator : object
            The fitted estimator.

        Examples
        --------
        >>> import numpy as np
        >>> import bigpca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> bigpca.PCA.from_model(bigpca.PCA(2).fit(X).model_)
        PCA(n_components=2)
        """
        names = cls._get_param_names()
        estimator = cls(**{name: value for name, value in model.parameters.items() if name in names})
        estimator._fitted = model
        return estimator

    # For subclasses.

    def _fit(self, source: Source, runner: Runner) -> Model:
        """Return the model of `source`."""
        raise NotImplementedError

    def _input_features(self) -> tuple[int, Labels]:
        """Return the number of the fitted data's features, and their labels."""
        model = self.model_
        return model.n_features, model.features

    def _tagged(self, model: Model, class_name: str, *parameters: str) -> Model:
        """Return `model` marked to load as the class `class_name`, with these of the estimator's parameters too."""
        own = {name: np.asarray(getattr(self, name)).item() for name in parameters}
        return replace(model, estimator=class_name, parameters=model.parameters | own)

    def _clone_with(self, state: Model | Stream) -> Self:
        """Return an estimator with the same parameters, and `state` as its fit."""
        clone = self.__sklearn_clone__()
        clone._fitted = state
        return clone

    def _fitted_state(self) -> Model | Stream:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def _check_converged(self, state: Model | Stream) -> None:
        """Raise `ConvergenceError` if `state` is batches whose model misses `tol`."""
        if isinstance(state, Stream):
            with self._wrapping_best_fit():
                state.checked(self.tol)

    @contextmanager
    def _wrapping_best_fit(self) -> Iterator[None]:
        """Replace the `model` of a `ConvergenceError` from within by an estimator that holds it."""
        try:
            yield
        except ConvergenceError as error:
            error.model = self._clone_with(error.model)
            raise

    def _model_without_scatter(self) -> Model:
        """Return the model without the features × features state, which only `partial_fit` needs."""
        model = self.model_
        return model if model.scatter is None else replace(model, scatter=None)

    def _model_to_apply(self) -> Model:
        """Return the model to apply to data, which must meet `tol` and is sent to workers."""
        self._check_converged(self._fitted_state())
        return self._model_without_scatter()

    def _transform(self, data: MatrixLike, out: PathOrZarr | None, source: Source | None = None) -> Any:
        """Do the work of `transform`. `source` is `data`, if that has been opened already."""
        model = self._model_to_apply()

        def operation(source: Source, runner: Runner, lazy: bool) -> Source:
            return scores(source, model, runner, lazy)

        container = _output_container(self)
        result = deliver(operation, data, runtime_of(self), out, source=source, container=container)
        if out is None and container == "pandas" and is_dask_frame(data):
            result.columns = self.get_feature_names_out()
        return result

    # The protocols of scikit-learn, `pickle` and `copy`.

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_components

    def _html_repr(self) -> str:
        if not self.__sklearn_is_fitted__():
            return estimator_html_repr(self)
        from bigpca.report.summary import model_html

        return model_html(self.model_)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = getattr(self, "missing", None) in ("mean", "median")
        tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """Return an unfitted copy. A client cannot be copied, so it is shared."""
        parameters = self.get_params(deep=False)
        clone = type(self)(**{name: v if name == "client" else copy.deepcopy(v) for name, v in parameters.items()})
        if hasattr(self, "_sklearn_output_config"):
            clone._sklearn_output_config = copy.deepcopy(self._sklearn_output_config)
        return clone

    def __getstate__(self) -> dict[str, Any]:
        """Return what a model file would hold: no client, no cached arrays, and no covariance left by `fit`."""
        state = super().__getstate__() | {"client": None}
        fitted = state.get("_fitted")
        if isinstance(fitted, Model) and fitted.solver != "streaming":
            state["_fitted"] = replace(fitted, scatter=None)
        elif fitted is not None:
            state["_fitted"] = replace(fitted)  # The copy has no cached properties.
        return state

    def __copy__(self) -> Self:
        """Return a copy which, unlike a pickle, keeps all that `partial_fit` needs to go on."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = copy.copy(self)
        attributes = {name: value for name, value in vars(self).items() if name != "client"}
        duplicate.__dict__.update(copy.deepcopy(attributes, memo))
        return duplicate


def _output_container(estimator: Estimator) -> str:
    """Return what `set_output`, or else scikit-learn's configuration, asks for: "default", "pandas" or "polars"."""
    return getattr(estimator, "_sklearn_output_config", {}).get("transform") or get_config()["transform_output"]


def _skip_set_output_when_streamed(method: Callable[..., Any]) -> Callable[..., Any]:
    """Return `method` such that results which are written or lazy skip the wrapper that scikit-learn put on it.

    That wrapper serves `set_output`. It would make a data frame of the None from a call with `out`, and would compute
    a lazy frame.
    """
    unwrapped = inspect.unwrap(method)
    signature = inspect.signature(method)

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        lazy_frame = is_dask_frame(given["X"]) and _output_container(given["self"]) == "pandas"
        if lazy_frame or given.get("out") is not None:
            return unwrapped(*args, **kwargs)
        return method(*args, **kwargs)

    return call


# scikit-learn wraps these methods as the class is created, so a decorator would end up inside its wrapper.
for _name in ("transform", "fit_transform"):
    setattr(Estimator, _name, _skip_set_output_when_streamed(getattr(Estimator, _name)))
