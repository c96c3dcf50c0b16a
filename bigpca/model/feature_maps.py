"""The map from a model's input to the features that its components weigh.

It is the identity, except for kernel PCA. There it gives Nyström's features: coordinates whose inner products equal
the kernel, within the span of some samples, the landmarks.
"""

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

_COORDINATES = "input_coordinates."  # The prefix of the extras that hold the input's coordinates.
_KERNELS = ("linear", "poly", "rbf", "sigmoid", "cosine")
_ROWS_AT_ONCE = 256  # So that their kernel values stay in cache.


def feature_map(model: Model) -> Identity | Nystrom:
    """Return the map that comes before the components of `model`. It also describes the input that the model takes."""
    return Identity(model.features, model.n_features) if model.is_linear else Nystrom.of(model)


@dataclass(frozen=True, eq=False)
class Identity:
    """The feature map of a linear model, which takes `n_inputs` features that `features` describes."""

    features: Labels
    n_inputs: int

    def view(self, source: Source) -> Source:
        return source


@dataclass(frozen=True)
class Kernel:
    """One of scikit-learn's kernels, with its parameters under the same names."""

    kernel: str
    gamma: float
    degree: float
    coef0: float

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, str) or self.kernel not in _KERNELS:
            raise InputError(f"kernel must be one of {', '.join(map(repr, _KERNELS))}, not {self.kernel!r}.")
        for name in ("gamma", "degree", "coef0"):
            value = getattr(self, name)
            if not isinstance(value, numbers.Real):
                raise TypeError(f"{name} must be a number, not {value!r}.")
            if not np.isfinite(float(value)) or (name != "coef0" and float(value) < 0):
                demand = "finite" if name == "coef0" else "finite and not negative"
                raise InputError(f"{name} must be {demand}, not {value!r}.")

    def of_products(self, products: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the kernel matrix from inner `products`, which are overwritten.

        `rows` and `columns` are the squared lengths of the two sets of points.
        """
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
    """The feature map of kernel PCA: x ↦ kernel(x − origin, landmarks) @ basis. `features` describes x."""

    kernel: Kernel
    origin: np.ndarray
    landmarks: np.ndarray  # Less the origin. In column order, their transpose is ready to multiply by.
    basis: np.ndarray
    features: Labels

    @classmethod
    def through(cls, kernel: Kernel, landmarks: np.ndarray, features: Labels) -> Nystrom:
        """Return the map for these `landmarks`, without the null and negative directions of their kernel matrix."""
        # Centred results of these two kernels do not depend on the origin, and a far one would cost digits.
        origin = landmarks.mean(axis=0) if kernel.kernel in ("rbf", "linear") else np.zeros_like(landmarks[0])
        landmarks = np.subtract(landmarks, origin, order="F")
        lengths = np.einsum("ij,ij->i", landmarks, landmarks)
        with np.errstate(over="ignore", invalid="ignore"):
            matrix = kernel.of_products(landmarks @ landmarks.T, lengths, lengths)
        if not np.isfinite(matrix).all():
            raise OutOfRange
        values, vectors = np.linalg.eigh(matrix)
        positive = values > 64 * np.finfo(float).eps * np.abs(values).max()
        basis = vectors[:, positive] / np.sqrt(values[positive]) if positive.any() else np.zeros((len(values), 1))
        return cls(kernel, origin, landmarks, np.ascontiguousarray(basis[:, ::-1]), features)

    @classmethod
    def of(cls, model: Model) -> Nystrom:
        """Return the map that is stored in the extras of `model`."""
        extras = model.extras
        try:
            kernel = Kernel(str(extras["kernel"][0]), *extras["kernel_parameters"].tolist())
            origin, landmarks, basis = (extras[name] for name in ("origin", "landmarks", "basis"))
            check_floats("landmarks", landmarks, (len(basis), len(origin)))
            check_floats("origin", origin, landmarks.shape[1:])
            check_floats("basis", basis, (len(landmarks), model.n_features))
            grid = {
                name.removeprefix(_COORDINATES): column
                for name, column in extras.items()
                if name.startswith(_COORDINATES)
            }
            features = Labels.named(extras["input_names"]) if "input_names" in extras else Labels(grid)
            if any(column.shape != origin.shape for column in features.columns.values()):
                raise ValueError("it has not one name for each feature")
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"The kernel of this model is damaged ({error}). Fit it again.") from error
        return cls(kernel, origin, landmarks, basis, features)

    @property
    def n_inputs(self) -> int:
        return len(self.origin)

    def extras(self) -> dict[str, np.ndarray]:
        """Return the arrays that store the map in a model's extras."""
        name, *parameters = asdict(self.kernel).values()
        arrays = {"origin": self.origin, "landmarks": self.landmarks, "basis": self.basis}
        arrays |= {"kernel": np.array([name]), "kernel_parameters": np.array(parameters, float)}
        if self.features.names is None:
            return arrays | {_COORDINATES + name: column for name, column in self.features.columns.items()}
        return arrays | {"input_names": self.features.names}

    def view(self, source: Source) -> Source:
        """Return a view of Nyström's features of the samples in `source`."""
        view = source.map(self, self.basis.shape[1], FLOAT64)
        working = self.landmarks.nbytes + self.basis.nbytes + 4 * _ROWS_AT_ONCE * FLOAT64.itemsize * len(self.basis)
        view.storage = replace(view.storage, scratch=view.storage.scratch + working)
        return view

    def __call__(self, block: Block) -> Block:
        zeros = np.zeros(len(self.origin))
        scaling = Scaling(self.origin, zeros, zeros, fill=zeros + np.nan)
        lengths = np.einsum("ij,ij->i", self.landmarks, self.landmarks)
        vectors = np.ascontiguousarray(self.landmarks.T)
        out = []
        for start in range(0, block.shape[0], _ROWS_AT_ONCE):
            band = block.take(slice(start, start + _ROWS_AT_ONCE), slice(None))
            try:
                z = band.standardised(scaling, FLOAT64)
            except BadValue as error:
                raise error.moved(start, 0) from None
            products = np.zeros((band.shape[0], len(lengths)))
            z.matmul(vectors, products)
            out.append(self.kernel.of_products(products, z.row_squares(), lengths) @ self.basis)
        return DenseBlock(np.concatenate(out), block.space, owned=True)
