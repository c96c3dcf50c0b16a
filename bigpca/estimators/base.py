"""What bigpca's estimators share: reading inputs, delivering results, clients, and saving."""

from __future__ import annotations

import copy
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, estimator_html_repr

from bigpca.analysis import choosing
from bigpca.analysis.choosing import cut
from bigpca.engine.output.arrays import to_numpy
from bigpca.engine.output.write import check_output, write
from bigpca.engine.runner import Runner
from bigpca.engine.runtime import Runtime
from bigpca.engine.transform import scores
from bigpca.errors import ConvergenceError, InputError
from bigpca.estimators.options import collect
from bigpca.genetics.filters import for_fit
from bigpca.io.labels import Labels
from bigpca.io.limits import allowed
from bigpca.io.open import is_whole_input, open_source
from bigpca.io.source import Source
from bigpca.model.file import save_model
from bigpca.model.model import Model

T = TypeVar("T")
_Maker = Callable[[Source, Runner, bool], Source]

_LAZY_CHUNK = 32_000_000  # Bytes, at most. Each of Dask's threads holds a few, and what they are made from.


class _NoModelYet(InputError, NotFittedError):
    """The batches so far give no model, as when they do not suit `scale`."""


def of_model(name: str, doc: str) -> Any:
    return property(lambda self: getattr(self.model_, name), doc=doc)


def runtime_of(estimator: Estimator) -> Runtime:
    """Return the estimator's options on where work runs and what it may use."""
    return collect(Runtime, vars(estimator))


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Subclasses write `_fit`. Fitted attributes are views of `model_`."""

    _fitted: Any  # A Model, or a Stream, whose model is worked out on demand.
    tol: float
    whiten: bool

    explained_variance_ratio_ = of_model("ratios", "Each component's share of the total variance.")
    n_components_ = of_model("n_components", "The number of components.")
    n_samples_ = of_model("n_samples", "The number of samples fitted on.")
    residuals_ = of_model("residuals", "For each component, a bound on ‖Cv − λv‖/λ with rounding allowed for.")
    solver_ = of_model("solver", "The solver that gave the result.")
    n_passes_ = of_model("n_passes", "How many times the data were read.")
    notes_ = of_model("notes", "Sentences on what was left out of the fit, and why.")

    @classmethod
    def from_model(cls, model: Model) -> Self:
        estimator = cls(**{name: value for name, value in model.parameters.items() if name in cls._get_param_names()})
        estimator._fitted = model
        return estimator

    @property
    def model_(self) -> Model:
        """The model under the present `whiten`, which a script may change without fitting again, as in scikit-learn.

        Like every attribute it raises nothing but an `AttributeError`. Batches that miss `tol` get a note.
        """
        model = self._state()
        if not isinstance(model, Model):
            try:
                model = model.checked(self.tol)
            except ConvergenceError as error:
                model = replace(error.model, notes=(*error.model.notes, str(error)))
            except InputError as error:
                raise _NoModelYet(str(error)) from None
        if model.whiten == bool(self.whiten):
            return model
        return replace(model, whiten=not model.whiten, parameters=model.parameters | {"whiten": not model.whiten})

    @property
    def n_features_in_(self) -> int:
        return self._inputs()[0]

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self._inputs()[1].names
        if names is None:
            raise AttributeError("The data that this was fitted on had no feature names.")
        return names.astype(object)

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_components

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of `X`."""
        with self._runner() as runner, self._carrying_the_best_fit():
            self._fitted = self._fit(for_fit(self._open(X)), runner)
        return self

    def transform(self, X: Any, out: Any = None) -> Any:
        """The scores of `X`: a NumPy array for data in memory, and otherwise a lazy Dask array.

        With `out`, a path or an open Zarr array, they are streamed there instead and nothing is returned.
        After `set_output(transform="pandas")`, a Dask frame gives a lazy Dask frame with its index and divisions.
        """
        return self._transform(X, out)

    def fit_transform(self, X: Any, y: Any = None, out: Any = None) -> Any:
        """`fit(X).transform(X, out)`, with `X` opened once."""
        source = self._open(X)
        if out is not None:
            check_output(out, source)
        return self.fit(source)._transform(X, out, source)

    def choose_k(self, fraction: float = 0.95) -> dict[str, int | None]:
        """How many components to keep, by three rules. "variance" is None if all together explain under `fraction`."""
        model = self.model_
        variance = choosing.for_variance(model, fraction)
        return {"variance": variance, "elbow": choosing.elbow(model), "noise_edge": choosing.noise_edge(model)}

    def leading(self, n_components: int) -> Self:
        """A copy with only the first `n_components`. Nothing is fitted again."""
        return self._holding(cut(self.model_, n_components)).set_params(n_components=n_components)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `bigpca.load` reads."""
        save_model(self.model_, path)

    def _fit(self, source: Source, runner: Runner) -> Model:
        raise NotImplementedError

    def _signed(self, model: Model, estimator: str, *names: str) -> Model:
        """`model` marked so that it loads as `estimator`, with the parameters `names` beside those of any fit."""
        own = {name: np.asarray(getattr(self, name)).item() for name in names}
        return replace(model, estimator=estimator, parameters=model.parameters | own)

    def _state(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def _check(self, state: Any) -> None:
        """Raise if `state` is batches whose model misses `tol`."""
        if not isinstance(state, Model):
            with self._carrying_the_best_fit():
                state.checked(self.tol)

    def _holding(self, state: Any) -> Self:
        twin = self.__sklearn_clone__()
        twin._fitted = state
        return twin

    @contextmanager
    def _carrying_the_best_fit(self) -> Iterator[None]:
        """A `ConvergenceError` from within gets an estimator as its `model`."""
        try:
            yield
        except ConvergenceError as error:
            error.model = self._holding(error.model)
            raise

    def _inputs(self) -> tuple[int, Labels]:
        return self.model_.n_features, self.model_.features

    def _linear_map(self) -> Model:
        """The model as it is now, without the features × features state that only `partial_fit` needs."""
        model = self.model_
        return model if model.scatter is None else replace(model, scatter=None)

    def _transform(self, data: Any, out: Any, source: Source | None = None) -> Any:
        self._check(self._state())
        model = self._linear_map()
        result = self._deliver(
            data, lambda source, runner, lazy: scores(source, model, runner, lazy), out, source, self._container()
        )
        if out is None and self._container() == "pandas" and _is_dask_frame(data):
            result.columns = self.get_feature_names_out()
        return result

    def _container(self) -> str:
        """What `set_output` or scikit-learn's configuration asks of `transform`: "default", "pandas" or "polars"."""
        return getattr(self, "_sklearn_output_config", {}).get("transform") or get_config()["transform_output"]

    def _on_client(self) -> AbstractContextManager[Any]:
        """A context in which Dask frames are computed by the estimator's client, if it was given one."""
        client = self._collect(Runtime).client
        return nullcontext() if client is None else client.as_current()

    def _collect(self, kind: type[T]) -> T:
        return collect(kind, vars(self))

    def _runner(self) -> Runner:
        return Runner(self._collect(Runtime))

    def _open(self, data: Any) -> Source:
        """scikit-learn converts, or refuses in its own words, whatever is not plainly a matrix of numbers."""
        odd = isinstance(data, np.ndarray) and (data.dtype.kind not in "biuf" or data.ndim < 2 or not data.size)
        if odd or (isinstance(data, list | tuple) and not (data and is_whole_input(data[0]))):
            try:
                data = check_array(data, ensure_all_finite=False, allow_nd=True, input_name="X")
            except ValueError as error:
                raise InputError(str(error)) from None
        with allowed(self._collect(Runtime)), self._on_client():
            return open_source(data)

    def _deliver(
        self, data: Any, make: _Maker, out: Any = None, source: Source | None = None, container: str = "default"
    ) -> Any:
        """`make(source, runner, lazy)` written to `out`, or as NumPy for data in memory, or else as a Dask array.

        For the `container` "pandas", the result carries the index of a Dask frame, or the names of a file's samples.
        """
        self._check(self._state())
        if out is None and container != "polars" and _is_dask_frame(data):
            with self._on_client():
                return _by_partition(data, make, self._collect(Runtime), framed=container == "pandas")
        source = source or self._open(data)
        if out is not None:
            check_output(out, source)
        lazy = out is None and container == "default" and not (isinstance(data, np.ndarray) or _in_memory(data, source))
        with self._runner() as runner:
            result = make(source, runner, lazy)
            if out is not None:
                return write(result, out, runner)
            if lazy:
                return result.to_dask(min(_LAZY_CHUNK, runner.runtime.budget // (8 * runner.runtime.threads)))
            values = to_numpy(result, runner)
        if container == "pandas" and (source.traits.files or isinstance(data, Source)):
            from bigpca.io.tables.frames import to_pandas

            return to_pandas(values, result.samples)
        return values

    def _html_repr(self) -> str:
        if not self.__sklearn_is_fitted__():
            return estimator_html_repr(self)
        from bigpca.report.notebook import model_html

        return model_html(self.model_)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_clone__(self) -> Self:
        parameters = self.get_params(deep=False)
        twin = type(self)(**{n: value if n == "client" else copy.deepcopy(value) for n, value in parameters.items()})
        if hasattr(self, "_sklearn_output_config"):
            twin._sklearn_output_config = copy.deepcopy(self._sklearn_output_config)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what a model file would: no client, no cached arrays, and no covariance left by `fit`."""
        state = super().__getstate__() | {"client": None}
        if (fitted := state.get("_fitted")) is not None:
            spare = isinstance(fitted, Model) and fitted.solver != "streaming"
            state["_fitted"] = replace(fitted, scatter=None) if spare else replace(fitted)
        return state

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps all that `partial_fit` needs to go on."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        twin.__dict__.update(copy.deepcopy({n: value for n, value in vars(self).items() if n != "client"}, memo))
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = getattr(self, "missing", None) in ("mean", "median")
        tags.input_tags.sparse = True
        return tags


def _unwrapped_when_streamed(method: Callable[..., Any]) -> Callable[..., Any]:
    """`set_output` would make a data frame of the None that a call with `out` returns, and compute a lazy frame."""
    plain, signature = inspect.unwrap(method), inspect.signature(method)

    @functools.wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        given = signature.bind(*args, **options).arguments
        lazy = _is_dask_frame(given["X"]) and given["self"]._container() == "pandas"
        return (plain if lazy or given.get("out") is not None else method)(*args, **options)

    return call


for _name in ("transform", "fit_transform"):
    setattr(Estimator, _name, _unwrapped_when_streamed(getattr(Estimator, _name)))


def _is_dask_frame(data: Any) -> bool:
    return type(data).__module__.startswith("dask.dataframe.")


def _by_partition(frame: Any, make: _Maker, runtime: Runtime, framed: bool) -> Any:
    """`make` applied lazily to each partition of a Dask frame, in the task that holds the partition."""
    from bigpca.io.tables.frames import map_dask

    runtime = replace(runtime, client=None, n_jobs=1, checkpoint=None, progress=False)

    def view(source: Source) -> Source:
        with Runner(runtime) as runner:
            return make(source, runner, False)

    def read(source: Source) -> np.ndarray:
        with Runner(runtime) as runner:
            return to_numpy(source, runner)

    return map_dask(frame, view, read, framed)


def _in_memory(data: Any, source: Source) -> bool:
    return source.traits.local and not type(data).__module__.startswith(("h5py.", "zarr."))
