"""What bigpca's estimators share: reading inputs, delivering results, clients, and saving."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from dataclasses import fields
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array

from bigpca.errors import InputError
from bigpca.model.file import save_model
from bigpca.model.model import Model
from bigpca.outputs.arrays import to_numpy
from bigpca.outputs.writing import check_output, write
from bigpca.passes.runner import Passes
from bigpca.passes.runtime import Runtime
from bigpca.sources.base import Source
from bigpca.sources.opening import open_source

T = TypeVar("T")


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Fitted attributes are views of `model_`."""

    _fitted: Any  # A Model, or something whose `model` is worked out on demand.

    @classmethod
    def from_model(cls, model: Model) -> Self:
        estimator = cls(**{name: value for name, value in model.parameters.items() if name in cls._get_param_names()})
        estimator._fitted = model
        return estimator

    @property
    def model_(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted if isinstance(self._fitted, Model) else self._fitted.model

    @property
    def n_features_in_(self) -> int:
        return self.model_.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self.model_.features.names
        if names is None:
            raise AttributeError("The data that this was fitted on had no feature names.")
        return names.astype(object)

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_components

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `bigpca.load` reads."""
        save_model(self.model_, path)

    def _collect(self, kind: type[T]) -> T:
        """The dataclass `kind` from the parameters of the same names."""
        names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
        return kind(**{name: value for name, value in vars(self).items() if name in names})

    def _passes(self) -> Passes:
        return Passes(self._collect(Runtime))

    def _open(self, data: Any) -> Source:
        """scikit-learn converts, or refuses in its own words, whatever is not plainly a matrix of numbers."""
        odd = isinstance(data, np.ndarray) and (data.dtype.kind not in "biuf" or data.ndim < 2 or not data.size)
        if odd or (isinstance(data, list | tuple) and not (data and isinstance(data[0], str | os.PathLike | Source))):
            try:
                data = check_array(data, ensure_all_finite=False, allow_nd=True, input_name="X")
            except ValueError as error:
                raise InputError(str(error)) from None
        return open_source(data)

    def _deliver(self, data: Any, make: Callable[[Source, Passes, bool], Source], out: Any = None) -> Any:
        """`make(source, passes, lazy)` written to `out`, or as NumPy for data in memory, or else as a Dask array."""
        self.model_  # noqa: B018
        source = self._open(data)
        if out is not None:
            check_output(out, source)
        lazy = out is None and not (isinstance(data, np.ndarray) or _in_memory(data, source))
        with self._passes() as passes:
            result = make(source, passes, lazy)
            if out is not None:
                return write(result, out, passes)
            return result.to_dask() if lazy else to_numpy(result, passes)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_clone__(self) -> Self:
        parameters = self.get_params(deep=False)
        twin = type(self)(**{n: value if n == "client" else copy.deepcopy(value) for n, value in parameters.items()})
        if hasattr(self, "_sklearn_output_config"):
            twin._sklearn_output_config = copy.deepcopy(self._sklearn_output_config)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"client": None}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = getattr(self, "missing", None) in ("mean", "median")
        tags.input_tags.sparse = True
        return tags


def _in_memory(data: Any, source: Source) -> bool:
    return source.traits.local and not type(data).__module__.startswith(("h5py.", "zarr."))
