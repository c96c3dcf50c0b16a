"""The choices that decide a fit's result, checked once."""

from __future__ import annotations

import numbers
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bigpca.blocks.statistics import Preprocessing
from bigpca.engine.fields import find_field
from bigpca.errors import InputError
from bigpca.io.metadata import Traits
from bigpca.solvers.base import Target

# The solver for each value of `svd_solver`. The last three are the names that scikit-learn and dask-ml use.
_SOLVERS = {
    "auto": "auto",
    "covariance": "covariance",
    "tsqr": "tsqr",
    "randomized": "randomized",
    "covariance_eigh": "covariance",
    "full": "tsqr",
    "arpack": "randomized",
}


@dataclass(frozen=True)
class Settings:
    """The parameters that decide a fit's result. They have the names and meanings of those of `bigpca.PCA`."""

    n_components: int | float | None = None
    svd_solver: str = "auto"
    center: bool = True
    whiten: bool = False
    scale: str | None = "auto"
    missing: str = "auto"
    tol: float = 1e-4
    random_state: int | np.random.RandomState | np.random.Generator | None = 0

    def __post_init__(self) -> None:
        _check_components(self.n_components)
        _check_choice("svd_solver", self.svd_solver, tuple(_SOLVERS))
        _check_choice("scale", self.scale, ("auto", None, "std", "binomial"))
        _check_choice("missing", self.missing, ("auto", "error", "mean", "median"))
        for name in ("center", "whiten"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if not isinstance(self.tol, numbers.Real):
            raise TypeError(f"tol must be a number, not {self.tol!r}.")
        if not 0 <= self.tol < 1:
            raise InputError(f"tol must be at least 0 and less than 1, not {self.tol!r}.")
        if not isinstance(self.random_state, numbers.Integral | np.random.RandomState | np.random.Generator | None):
            raise TypeError(f"random_state must be a whole number, a NumPy generator or None: {self.random_state!r}.")
        if isinstance(self.random_state, numbers.Integral) and self.random_state < 0:
            raise InputError(f"random_state cannot be negative, and is {self.random_state}.")

    @property
    def solver(self) -> str:
        """The planner's name for `svd_solver`."""
        return _SOLVERS[self.svd_solver]

    def preprocessing(self, traits: Traits) -> Preprocessing:
        """The preprocessing of a source with these `traits`, whose field says what "auto" means."""
        field = find_field(traits.field)
        scale = field.default_scale if self.scale == "auto" else self.scale
        missing = field.default_missing if self.missing == "auto" else self.missing
        return Preprocessing(bool(self.center), scale, missing, traits.masked)

    def wanted(self, shape: tuple[int, int]) -> Target:
        """The eigenpairs to find for a matrix of this `shape`."""
        count, most = self.n_components, min(shape)
        if count is None:
            return Target(most)
        if not isinstance(count, numbers.Integral):
            return Target(most, fraction=float(count))
        if count > most:
            raise InputError(
                f"n_components={count} is more than the {most:,} that a matrix with n_samples = {shape[0]} and "
                f"n_features = {shape[1]} has. Ask for at most {most}."
            )
        return Target(int(count))

    def random(self) -> np.random.Generator:
        """A generator from `random_state`. One that the user gave is drawn from, and so advances."""
        state = self.random_state
        return np.random.default_rng(state.randint(2**31) if isinstance(state, np.random.RandomState) else state)

    def as_json(self) -> dict[str, Any]:
        """The settings as plain values, for a model's file. A random generator is stored as None."""
        plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in asdict(self).items()}
        if not isinstance(plain["random_state"], int):
            plain["random_state"] = None
        return plain


def _check_components(count: object) -> None:
    if isinstance(count, str) and count == "mle":
        raise InputError("n_components='mle' is not supported. Give a count, or a variance fraction such as 0.95.")
    if isinstance(count, bool) or not isinstance(count, numbers.Real | None):
        raise TypeError(f"n_components must be a count, a fraction or None, not {count!r}.")
    if count is None:
        return
    in_range = int(count) >= 1 if isinstance(count, numbers.Integral) else 0 < float(count) < 1
    if not in_range:
        raise InputError(f"n_components must be a whole number from 1, or a fraction between 0 and 1, not {count!r}.")


def _check_choice(name: str, value: object, choices: tuple[str | None, ...]) -> None:
    if isinstance(value, str | None) and value in choices:
        return
    error = InputError if isinstance(value, str | None) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
