"""A colour for each sample, from its group or from a number."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bigpca.blocks.base import ceil_div
from bigpca.errors import InputError
from bigpca.words import natural_key

BLUE = "#0072b2"
VERMILION = "#d55e00"
GREY = "#b8b8b8"
# Okabe and Ito's colours, then Paul Tol's. Colour-blind readers can tell both sets apart.
_GROUP_COLOURS = (
    *(BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", VERMILION, "#222222"),
    *("#999933", "#882255", "#332288", "#aa4499"),
)
SHAPES = {"circle": "o", "triangle-up": "^", "square": "s", "diamond": "D"}  # Plotly's names, and Matplotlib's.
RAMP = ("#440154", "#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#fde725")  # Viridis.

_MOST_GROUPS = 26  # Any more are merged into one grey group.
_MOST_GROUPS_OF_ONE_SHAPE = 4
_MOST_INTEGER_GROUPS = 20  # So few different integers are clusters or batches, not a measurement.
_MOST_DIFFERENT_VALUES = 100_000
_QUANTILE_SAMPLE = 1_000_000
_LEVELS = 255  # Of the ramp. The next code stands for a missing number.
_BATCH = 65_536
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,(\d\d?|\d{4,})")  # With three digits, it may separate thousands.
_MISSING_NUMBERS = {"", "na", "n/a", "nan", "null", "none", "."}
_MISSING_OBJECTS = {"None", "nan", "<NA>", "NaT"}


@dataclass(frozen=True, eq=False)
class Colouring:
    """The colour of each sample, and what a legend or colour bar says of it.

    Attributes
    ----------
    codes, palette
        Sample i has the colour `palette[codes[i]]`, as red, green and blue from 0 to 1.
    title
        What the colours show. None where all samples look alike.
    groups, sizes
        If the codes stand for groups: the name of each, and its number of samples.
    values, span
        If the codes stand for levels of a ramp: each sample's number, and the numbers at the ramp's ends.
    """

    codes: np.ndarray
    palette: np.ndarray
    title: str | None = None
    groups: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    values: np.ndarray | None = None
    span: tuple[float, float] = (0.0, 1.0)

    def shape(self, code: int) -> str:
        """Return the marker of a group, as a key of `SHAPES`."""
        if len(self.groups) <= _MOST_GROUPS_OF_ONE_SHAPE:
            return "circle"
        return list(SHAPES)[code % len(SHAPES)]

    def drawing_order(self) -> list[int]:
        """Return the groups' codes from the bottom up: the grey ones, then the others from large to small."""
        codes = range(len(self.groups))
        return sorted(codes, key=lambda code: (hex_of(self.palette[code]) != GREY, -self.sizes[code]))


def plain(count: int) -> Colouring:
    """Return the colouring in which all `count` samples are blue."""
    return Colouring(np.broadcast_to(np.uint8(0), count), _rgb(BLUE))


def colouring_of(values: ArrayLike, title: str, count: int) -> Colouring:
    """Colour `count` samples by their `values`: numbers on a ramp, and text or a few integers as groups."""
    categorical = str(getattr(values, "dtype", "")) == "category"
    values = np.asarray(values)
    if values.shape != (count,):
        raise InputError(f"color needs one value for each of the {count:,} samples, and has the shape {values.shape}.")
    numbers = None if categorical or values.dtype.kind == "b" else _as_numbers(values)
    if numbers is None or _are_few_integers(numbers):
        return _by_group(values, title)
    return _by_number(numbers, title)


def hex_of(colour: np.ndarray) -> str:
    """Return a row of a palette as "#rrggbb"."""
    return "#" + bytes(np.rint(255 * colour).astype(np.uint8)).hex()


def batches(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield consecutive views of `values` that are short enough to turn into Python objects."""
    for start in range(0, len(values), _BATCH):
        yield values[start : start + _BATCH]


def _rgb(*colours: str) -> np.ndarray:
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255


def _as_numbers(values: np.ndarray) -> np.ndarray | None:
    """Return `values` as numbers, with NaN for the missing ones, or None if any is other text."""
    if values.dtype.kind in "iuf":
        return values
    decimal_comma = any(_DECIMAL_COMMA.fullmatch(str(value).strip()) for value in values[:1000].tolist())

    def parse(value: object) -> float:
        text = str(value).strip().lower()
        if decimal_comma:
            text = text.replace(",", ".")
        if text in _MISSING_NUMBERS:
            return np.nan
        return float(text.replace("_", " "))  # Python would read the group "1_2" as twelve.

    try:
        return np.fromiter((parse(value) for batch in batches(values) for value in batch.tolist()), float)
    except ValueError:
        return None


def _are_few_integers(numbers: np.ndarray) -> bool:
    """Whether `numbers` are a few integers that repeat, and so name groups."""
    seen = np.zeros(0)
    for batch in batches(numbers):
        seen = np.union1d(seen, batch[np.isfinite(batch)])
        if len(seen) > _MOST_INTEGER_GROUPS or np.any(seen % 1):
            return False
    return len(seen) <= max(2, len(numbers) // 2)


def _by_number(numbers: np.ndarray, title: str) -> Colouring:
    low, high = _ramp_span(numbers)
    codes = np.empty(len(numbers), np.uint8)
    for batch, out in zip(batches(numbers), batches(codes), strict=True):
        levels = np.clip((batch.astype(float) - low) / (high - low) * _LEVELS, 0, _LEVELS - 1)
        out[:] = np.where(np.isfinite(batch), levels, _LEVELS)
    stops = np.linspace(0, _LEVELS - 1, len(RAMP))
    ramp = np.column_stack([np.interp(np.arange(_LEVELS), stops, channel) for channel in _rgb(*RAMP).T])
    return Colouring(codes, np.vstack([ramp, _rgb(GREY)]), title, values=numbers, span=(low, high))


def _ramp_span(numbers: np.ndarray) -> tuple[float, float]:
    """Return the 1st and 99th percentiles, so that a few extremes do not give all other samples one colour."""
    sample = numbers[:: ceil_div(len(numbers), _QUANTILE_SAMPLE)]
    if not np.isfinite(sample).any():
        sample = numbers
    sample = sample[np.isfinite(sample)]
    low = float(np.quantile(sample, 0.01, method="lower"))
    high = float(np.quantile(sample, 0.99, method="higher"))
    if low < high:
        return low, high
    if sample.min() < sample.max():
        return float(sample.min()), float(sample.max())
    return low, low + max(1, abs(low))


def _by_group(values: np.ndarray, title: str) -> Colouring:
    """Give each of the largest groups a colour, in the natural order of their names, and the rest grey."""
    counts: Counter[str] = Counter()
    for batch in batches(values):
        counts.update(_group_names(batch))
        if len(counts) > _MOST_DIFFERENT_VALUES:
            raise InputError(
                f"{title or 'color'} has over {_MOST_DIFFERENT_VALUES:,} different values. Colour by a group."
            )
    unlabelled = counts.pop("", 0)
    largest = counts.most_common(_MOST_GROUPS if len(counts) <= _MOST_GROUPS else _MOST_GROUPS - 1)
    groups = sorted((name for name, _ in largest), key=natural_key)
    sizes = [counts[name] for name in groups]
    coloured = len(groups)
    code_of = defaultdict(lambda: coloured, {name: code for code, name in enumerate(groups)})
    if len(counts) > coloured:
        groups.append(f"{len(counts) - coloured:,} other groups")
        sizes.append(counts.total() - sum(sizes))
    if unlabelled:
        code_of[""] = len(groups)
        groups.append("no label")
        sizes.append(unlabelled)
    colours = [_GROUP_COLOURS[code % len(_GROUP_COLOURS)] if code < coloured else GREY for code in range(len(groups))]
    codes = [np.fromiter(map(code_of.__getitem__, _group_names(batch)), np.uint8) for batch in batches(values)]
    return Colouring(np.concatenate(codes), _rgb(*colours), title, tuple(groups), tuple(sizes))


def _group_names(batch: np.ndarray) -> list[str]:
    """Return the values as text, with "" for a missing one."""
    if batch.dtype.kind in "TU":
        return batch.tolist()
    if batch.dtype.kind in "biuf":
        different, inverse = np.unique(batch, return_inverse=True)
        names = ["" if value != value else str(value).removesuffix(".0") for value in different.tolist()]
        return np.array(names, object)[inverse].tolist()
    texts = (value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in batch.tolist())
    return ["" if text in _MISSING_OBJECTS else text for text in texts]
