"""The choices that decide a fit's result, checked once."""

from __future__ import annotations

import numbers
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bigpca.blocks.statistics import Preprocessing
from bigpca.errors import InputError
from bigpca.io.metadata import Traits
from bigpca.solvers.base import Target

# scikit-learn's and dask-ml's names too. Their "full" means exact, which every solver here is, to `tol`.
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
    """The parameters of `bigpca.PCA` of the same names."""

    n_components: int | float | None = None
    svd_solver: str = "auto"
    center: bool = True
    whiten: bool = False
    scale: str | None = "auto"
    missing: str = "auto"
    tol: float = 1e-4
    random_state: Any = 0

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
        return _SOLVERS[self.svd_solver]

    def preprocessing(self, traits: Traits) -> Preprocessing:
        scale = self.scale if self.scale != "auto" else "binomial" if traits.genotypes else None
        missing = self.missing if self.missing != "auto" else "mean" if traits.genotypes else "error"
        return Preprocessing(bool(self.center), scale, missing, traits.masked)

    def wanted(self, shape: tuple[int, int]) -> Target:
        count, most = self.n_components, min(shape)
        if count is None or not isinstance(count, numbers.Integral):
            return Target(most, count and float(count))
        if count > most:
            raise InputError(
                f"n_components={count} is more than the {most:,} that a matrix with n_samples = {shape[0]} and "
                f"n_features = {shape[1]} has. Ask for at most {most}."
            )
        return Target(int(count))

    def random(self) -> np.random.Generator:
        state = self.random_state
        return np.random.default_rng(state.randint(2**31) if isinstance(state, np.random.RandomState) else state)

    def as_json(self) -> dict[str, Any]:
        plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in asdict(self).items()}
        return plain | ({} if isinstance(plain["random_state"], int) else {"random_state": None})


def _check_components(count: object) -> None:
    if isinstance(count, str) and count == "mle":
        raise InputError("n_components='mle' is not supported. Give a count, or a variance fraction such as 0.95.")
    if isinstance(count, bool) or not isinstance(count, numbers.Real | None):
        raise TypeError(f"n_components must be a count, a fraction or None, not {count!r}.")
    if count is not None and not (int(count) >= 1 if isinstance(count, numbers.Integral) else 0 < float(count) < 1):
        raise InputError(f"n_components must be a whole number from 1, or a fraction between 0 and 1, not {count!r}.")


def _check_choice(name: str, value: object, choices: tuple[str | None, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        kind = InputError if isinstance(value, str | None) else TypeError
        raise kind(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
