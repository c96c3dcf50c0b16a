"""The randomized solver: block Lanczos from a random start, with thick restarts (Wu and Simon), stopped by residuals.

It is for matrices that are large on both sides. Each step is one product of the operator with a block of vectors. With
V the basis and P the block that comes next, as columns, the steps keep

    A·V = V·H + P·B + E,

where E is rounding. A Ritz vector V·s with value θ therefore has the residual ‖B·s‖ + ‖H·s − θ·s‖ + ‖E·s‖, and
no product is needed to know it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bigpca.solvers.base import DRIFT, EPSILON, Operator, Spectrum, Target, rounding
from bigpca.solvers.orthogonal import extend, longest, rotate, squared_lengths

MOST_STEPS = 1000
_GROUP = 16  # The block narrows by this many vectors at a time, as the kernels multiply that many at once.
_TINY = 1e-300  # Stands in for a divisor of 0.


@dataclass(frozen=True)
class Limits:
    """What an iteration may use, and where it stops."""

    width: int  # The most vectors in one product.
    capacity: int  # The most vectors held.
    tol: float  # The relative residual to reach.
    narrowest: int = _GROUP  # The fewest vectors that the block narrows to.


@dataclass(eq=False)
class Lanczos:
    """The state of the iteration between steps. The order of its fields is part of the checkpoint format.

    Attributes
    ----------
    basis
        The vectors of V, then those of P, as rows. Further rows are spare room.
    projection
        H above B.
    noise
        An estimate of EᵀE.
    unit
        What the operator is divided by, so that the squares of its values stay in range.
    steps
        The steps taken.
    fewest_steps
        The steps before which the iteration may not stop, because random vectors have been added.
    lap
        The steps that the first convergence took, once random vectors have been added.
    fresh
        How many random vectors the basis has grown from.
    resting
        How many rows at the end of P the next step leaves for later.
    """

    basis: np.ndarray
    projection: np.ndarray
    noise: np.ndarray
    unit: float = 0.0
    steps: int = 0
    fewest_steps: int = 0
    lap: int = 0
    fresh: int = 0
    resting: int = 0

    @classmethod
    def starting(cls, size: int, limits: Limits, random: np.random.Generator, guess: np.ndarray | None) -> Lanczos:
        """The state before the first step: random rows, the first of which are mostly those of `guess`.

        A guess may lack an eigenvector altogether. It is blurred enough that the steps which undo the blur also draw
        that eigenvector out of the random rows.
        """
        rows = random.standard_normal((limits.width, size)) / np.sqrt(size)
        if guess is not None:
            rows[: len(guess)] = guess + rows[: len(guess)] * np.clip(10 * limits.tol * np.sqrt(size), 0.01, 1)
        state = cls(np.empty((limits.capacity, size)), np.empty((0, 0)), np.empty((0, 0)))
        state.add(rows, random)
        state.fresh = limits.width
        return state

    @property
    def done(self) -> int:
        """The number of vectors in V, whose products are known."""
        return self.projection.shape[1]

    @property
    def held(self) -> int:
        """The number of vectors in V and P together."""
        return self.projection.shape[0]

    def restore_basis(self, slabs: list[np.ndarray], capacity: int) -> None:
        """Make the basis, with room for `capacity` rows, from `slabs`. The list is emptied as they are copied."""
        self.basis = np.empty((capacity, slabs[0].shape[1]))
        start = self.held
        while slabs:
            slab = slabs.pop()
            start -= len(slab)
            self.basis[start : start + len(slab)] = slab

    def add(self, rows: np.ndarray, random: np.random.Generator) -> None:
        """Widen the next block by what `rows` adds to the basis."""
        new = extend(self.basis[: self.held], rows, random)
        self.basis[self.held : self.held + len(new)] = new
        self.projection = np.pad(self.projection, ((0, len(new)), (0, 0)))

    def step(self, operator: Operator, width: int, random: np.random.Generator) -> None:
        """Multiply P by the operator, `width` vectors at a time. It joins V, and its image gives the next P."""
        done, held = self.done, self.held
        stop = held - self.resting
        known = self.basis[:held]
        starts = range(done, stop, width)
        image = np.vstack([operator.apply(known[start : min(start + width, stop)].T.copy()).T for start in starts])
        self.unit = self.unit or float(np.abs(image).max()) or 1.0
        image /= self.unit
        squares = squared_lengths(image)
        # In exact arithmetic the image meets only P and the vectors coupled to it. Those go first, then all.
        first = int(np.flatnonzero(np.append(self.projection[done:].any(axis=0), True))[0])
        columns = np.zeros((len(image), held))
        for start in (first, 0):
            length = longest(image)
            part = image @ known[start:].T
            image -= part @ known[start:]
            columns[:, start:] += part
        new = extend(known, image, random, original_length=length)
        self.basis[held : held + len(new)] = new
        self.projection = np.block([[self.projection, columns.T], [np.zeros((len(new), done)), new @ image.T]])
        self.noise = np.pad(self.noise, (0, stop - done))
        self.noise[done:, done:] = np.diag(squares * (DRIFT * operator.epsilon / 4 + 4 * DRIFT * EPSILON) ** 2)
        self.steps += 1
        self.resting = 0

    def ritz(self) -> tuple[np.ndarray, np.ndarray]:
        """Ritz values, descending, and the coordinates s of their vectors as columns."""
        square = self.projection[: self.done]
        values, coordinates = np.linalg.eigh((square + square.T) / 2)
        return values[::-1], coordinates[:, ::-1]

    def residuals(self, values: np.ndarray, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The part of each residual that more steps reduce, and the part that rounding has left for good."""
        image = self.projection @ coordinates
        skew = np.linalg.norm(image[: self.done] - coordinates * values, axis=0)
        noise = np.sqrt(np.maximum(np.einsum("ij,ij->j", coordinates, self.noise @ coordinates), 0))
        return np.linalg.norm(image[self.done :], axis=0), skew + noise

    def narrow(self, resting: int, unsettled: np.ndarray) -> None:
        """Turn P so that its last `resting` rows matter least to the vectors with coordinates `unsettled`."""
        coupling = self.projection[self.done :]
        directions = coupling @ unsettled
        turn = np.linalg.svd(directions / np.maximum(np.linalg.norm(directions, axis=0), _TINY))[0].T
        rotate(turn, self.basis[self.done : self.held])
        coupling[:] = turn @ coupling
        self.resting = resting

    def refresh(self, more: int, random: np.random.Generator) -> None:
        """Add `more` random rows to P or, if there is no room for any, exchange P for as many.

        They are given as many steps as the first convergence took.
        """
        if more < 1:
            more = self.held - self.done
            coupling = self.projection[self.done :]
            self.noise = self.noise + coupling.T @ coupling
            self.projection = self.projection[: self.done]
        self.add(random.standard_normal((more, self.basis.shape[1])), random)
        self.lap = self.lap or self.steps
        self.fresh += more
        self.fewest_steps = self.steps + self.lap

    def restart(self, coordinates: np.ndarray) -> None:
        """Keep only the Ritz vectors with these coordinates, and the next block."""
        done, held = self.done, self.held
        kept = coordinates.shape[1]
        image = self.projection @ coordinates
        square = coordinates.T @ image[:done]
        dropped = image[:done] - coordinates @ square
        self.noise = coordinates.T @ self.noise @ coordinates + dropped.T @ dropped
        self.projection = np.vstack([square, image[done:]])
        rotate(coordinates.T, self.basis[:done])
        self.basis[kept : kept + held - done] = self.basis[done:held]


def solve(
    operator: Operator,
    wanted: Target,
    limits: Limits,
    state: Lanczos,
    random: np.random.Generator,
    watch: Callable[[Lanczos, float], None],
) -> Spectrum:
    """The wanted eigenpairs, from stepping `state` until each residual is under `tol` or down to rounding.

    `watch` is called after each step with the factor by which the worst residual has yet to fall.
    """
    rounding_error = np.zeros(0)  # It takes the Ritz vectors, so it is found only when the end seems to have come.
    while True:
        state.step(operator, limits.width, random)
        values, coordinates = state.ritz()
        count = wanted.among(values, operator.compute_trace() / state.unit if wanted.fraction else 0)
        top = values[:count]
        block = state.held - state.done
        falling, fixed = state.residuals(top, coordinates[:, :count])
        final = block == 0 or state.steps >= MOST_STEPS
        ratios = _excess(top, falling, fixed + _resized(rounding_error, len(top)), limits.tol, operator.epsilon)
        excess = float(ratios.max())
        if final or (excess <= 1 and count <= state.done and state.steps >= state.fewest_steps):
            vectors = coordinates[:, :count].T @ state.basis[: state.done]
            rounding_error = rounding(top, vectors, operator.epsilon)
            ratios = _excess(top, falling, fixed + rounding_error, limits.tol, operator.epsilon)
            excess = float(ratios.max())
            if excess <= 1 and not final and _may_hide_copies(top, state.fresh, limits.tol, fixed + rounding_error):
                state.restart(coordinates[:, :count])
                state.refresh(min(state.fresh, (limits.capacity - count) // 3 - block), random)
                continue
            if final or excess <= 1:
                return Spectrum(top * state.unit, vectors, (falling + fixed + rounding_error) * state.unit)
            del vectors
        # Converged vectors give their places in the block up, as long as that saves time.
        settled = int(np.argmax(ratios > 1))
        resting = min(settled, block - limits.narrowest) // _GROUP * _GROUP
        if resting > 0 and not state.fewest_steps:
            state.narrow(resting, coordinates[:, settled : settled + block - resting])
        room = min(limits.capacity, max(comfortable_capacity(count, block), 2 * count))
        if state.held + block > room and room < operator.size:
            state.restart(coordinates[:, : min(count + (room - count) // 3, room - 2 * block)])
        watch(state, excess if count <= state.done else np.inf)


def comfortable_capacity(count: int, width: int) -> int:
    """The number of vectors beyond which a larger basis costs more between passes than it saves in passes."""
    return 2 * count + 14 * width


def _excess(values: np.ndarray, falling: np.ndarray, fixed: np.ndarray, tol: float, epsilon: float) -> np.ndarray:
    """The ratio of each `falling` residual to its goal: a total under `tol`, or else to be lost in rounding."""
    floor = epsilon * values[0]
    goal = np.maximum(tol * values - fixed, np.where(values < 100 * floor, np.maximum(fixed, floor), fixed / 4))
    return falling / np.maximum(goal, _TINY)


def _resized(values: np.ndarray, size: int) -> np.ndarray:
    """`values` cut to `size`, or padded to it with zeros."""
    return np.pad(values[:size], (0, max(0, size - len(values))))


def _may_hide_copies(values: np.ndarray, fresh: int, tol: float, errors: np.ndarray) -> bool:
    """Whether `fresh` nearly equal values are followed by a smaller one.

    A Krylov space holds no more copies of an eigenvalue than it had random vectors, however small its residuals.
    """
    if fresh >= len(values):
        return False
    first, last = values[:-fresh], values[fresh - 1 : -1]
    distinct = last - values[-1] > np.maximum(tol * last, errors[:-fresh] + errors[-1])
    return bool(np.any((first - last <= 10 * max(tol, 1e-7) * first) & distinct))
