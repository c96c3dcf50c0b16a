"""Nyström's features of a kernel: coordinates whose inner products are the kernel, within the landmarks' span."""

from __future__ import annotations

import numbers
from dataclasses import asdict, dataclass, replace

import numpy as np

from bigpca.blocks.base import FLOAT64, Block
from bigpca.blocks.dense import DenseBlock
from bigpca.blocks.statistics import Scaling
from bigpca.errors import BadValue, InputError, OutOfRange
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.file import check_floats
from bigpca.model.model import Model

_GRID = "input_coordinates."  # Starts the names of the extras that hold the coordinates of the input's features.
_KERNELS = ("linear", "poly", "rbf", "sigmoid", "cosine")
_BAND = 256  # Rows whose kernel values stay in cache.


@dataclass(frozen=True)
class Kernel:
    """scikit-learn's kernels, under its names."""

    kernel: str
    gamma: float
    degree: float
    coef0: float

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, str) or self.kernel not in _KERNELS:
            raise InputError(f"kernel must be one of {', '.join(map(repr, _KERNELS))}, not {self.kernel!r}.")
        for name, least in (("gamma", 0), ("degree", 0), ("coef0", -np.inf)):
            if not isinstance(value := getattr(self, name), numbers.Real):
                raise TypeError(f"{name} must be a number, not {value!r}.")
            if not (np.isfinite(float(value)) and float(value) >= least):
                raise InputError(f"{name} must be finite{'' if least else ' and not negative'}, not {value!r}.")

    def of_products(self, products: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The kernel from inner products, which are overwritten, and the squared lengths of both sets of points."""
        if self.kernel == "linear":
            return products
        if self.kernel == "cosine":
            return products / np.sqrt(np.where(rows > 0, rows, 1))[:, None] / np.sqrt(np.where(columns > 0, columns, 1))
        if self.kernel == "rbf":
            products -= rows[:, None] / 2
            products -= columns / 2
            products *= 2 * self.gamma
            return np.exp(products.clip(-300, 0, out=products), out=products)  # Subnormal numbers multiply slowly.
        products *= self.gamma
        products += self.coef0
        return np.tanh(products, out=products) if self.kernel == "sigmoid" else products**self.degree


@dataclass(frozen=True, eq=False)
class Nystrom:
    """x ↦ k(x − origin, landmarks) @ basis. `features` describes x."""

    kernel: Kernel
    origin: np.ndarray
    landmarks: np.ndarray  # Less the origin. In column order, their transpose is ready to multiply by.
    basis: np.ndarray
    features: Labels

    @classmethod
    def through(cls, kernel: Kernel, landmarks: np.ndarray, features: Labels) -> Nystrom:
        """Directions in which the landmarks' kernel matrix is null, or negative, are left out."""
        # Centred results of these two kernels do not depend on the origin, and a far one would cost digits.
        origin = landmarks.mean(axis=0) * (kernel.kernel in ("rbf", "linear"))
        landmarks = np.subtract(landmarks, origin, order="F")
        lengths = np.einsum("ij,ij->i", landmarks, landmarks)
        with np.errstate(over="ignore", invalid="ignore"):
            matrix = kernel.of_products(landmarks @ landmarks.T, lengths, lengths)
        if not np.isfinite(matrix).all():
            raise OutOfRange
        values, vectors = np.linalg.eigh(matrix)
        real = values > 64 * np.finfo(float).eps * np.abs(values).max()
        basis = vectors[:, real] / np.sqrt(values[real]) if real.any() else np.zeros((len(values), 1))
        return cls(kernel, origin, landmarks, np.ascontiguousarray(basis[:, ::-1]), features)

    @classmethod
    def of(cls, model: Model) -> Nystrom:
        """The map that `extras` recorded in `model`."""
        extras = model.extras
        try:
            kernel = Kernel(str(extras["kernel"][0]), *extras["kernel_parameters"].tolist())
            origin, landmarks, basis = (extras[name] for name in ("origin", "landmarks", "basis"))
            check_floats("landmarks", landmarks, (len(basis), len(origin)))
            check_floats("origin", origin, landmarks.shape[1:])
            check_floats("basis", basis, (len(landmarks), model.n_features))
            grid = {name.removeprefix(_GRID): column for name, column in extras.items() if name.startswith(_GRID)}
            features = Labels.named(extras["input_names"]) if "input_names" in extras else Labels(grid)
            if any(column.shape != origin.shape for column in features.columns.values()):
                raise ValueError("it has not one name for each feature")
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"The kernel of this model is damaged ({error}). Fit it again.") from error
        return cls(kernel, origin, landmarks, basis, features)

    def extras(self) -> dict[str, np.ndarray]:
        name, *parameters = asdict(self.kernel).values()
        arrays = {"origin": self.origin, "landmarks": self.landmarks, "basis": self.basis}
        arrays |= {"kernel": np.array([name]), "kernel_parameters": np.array(parameters, float)}
        if self.features.names is None:
            return arrays | {_GRID + name: column for name, column in self.features.columns.items()}
        return arrays | {"input_names": self.features.names}

    def view(self, source: Source) -> Source:
        """The features of the samples in `source`."""
        view = source.map(self, self.basis.shape[1], FLOAT64)
        working = self.landmarks.nbytes + self.basis.nbytes + 4 * _BAND * FLOAT64.itemsize * len(self.basis)
        view.storage = replace(view.storage, scratch=view.storage.scratch + working)
        return view

    def __call__(self, block: Block) -> Block:
        nothing = np.zeros(len(self.origin))
        scaling = Scaling(self.origin, nothing, nothing, fill=nothing + np.nan)
        lengths, out = np.einsum("ij,ij->i", self.landmarks, self.landmarks), []
        vectors = np.ascontiguousarray(self.landmarks.T)
        for start in range(0, block.shape[0], _BAND):
            band = block.take(slice(start, start + _BAND), slice(None))
            try:
                z = band.standardised(scaling, FLOAT64)
            except BadValue as error:
                raise error.moved(start, 0) from None
            z.matmul(vectors, products := np.zeros((band.shape[0], len(lengths))))
            out.append(self.kernel.of_products(products, z.row_squares(), lengths) @ self.basis)
        return DenseBlock(np.concatenate(out), block.space, owned=True)
