"""A colour for each sample, from its group or from a number."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.errors import InputError
from bigpca.io.open import natural

BLUE, VERMILION, GREY = "#0072b2", "#d55e00", "#b8b8b8"
# Okabe and Ito's colours, then Paul Tol's, which both stay apart for colour-blind readers. Shapes double them up.
_GROUP_COLOURS = [BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", VERMILION, "#222222"]
_GROUP_COLOURS += ["#999933", "#882255", "#332288", "#aa4499"]
SHAPES = {"circle": "o", "triangle-up": "^", "square": "s", "diamond": "D"}  # Plotly's names, and Matplotlib's.
RAMP = ("#440154", "#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#fde725")  # Viridis.
_MOST_GROUPS = 26
_MOST_WHOLE_NUMBERS = 20  # So few different integers are clusters or batches, not a measurement.
_MOST_DIFFERENT = 100_000
_LEVELS = 255
_BATCH = 65_536
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,(\d\d?|\d{4,})")  # With three digits, it may separate thousands.
_NO_NUMBER = {"", "na", "n/a", "nan", "null", "none", "."}


@dataclass(frozen=True, eq=False)
class Colouring:
    """Sample i has the colour `palette[codes[i]]`.

    Codes stand for `groups` of these `sizes`, or else for levels of `values` across `span`, with one more for none.
    """

    codes: np.ndarray
    palette: np.ndarray  # (codes, 3), from 0 to 1.
    title: str | None = None  # None where all samples look alike.
    groups: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    values: np.ndarray | None = None
    span: tuple[float, float] = (0.0, 1.0)

    def shape(self, code: int) -> str:
        return list(SHAPES)[code % len(SHAPES) if len(self.groups) > 4 else 0]

    def drawing_order(self) -> list[int]:
        """Large groups lie beneath small ones, and samples without a group beneath all."""
        return sorted(range(len(self.groups)), key=lambda c: (hex_of(self.palette[c]) != GREY, -self.sizes[c]))


def hex_of(colour: np.ndarray) -> str:
    return "#" + bytes(np.rint(255 * colour).astype(np.uint8)).hex()


def plain(count: int) -> Colouring:
    return Colouring(np.broadcast_to(np.uint8(0), count), _rgb(BLUE))


def colouring_of(values: Any, title: str, count: int) -> Colouring:
    """Numbers get a ramp, unless they are a few integers. Anything else names groups."""
    categorical = str(getattr(values, "dtype", "")) == "category"
    values = np.asarray(values)
    if values.shape != (count,):
        raise InputError(f"color needs one value for each of the {count:,} samples, and has the shape {values.shape}.")
    numbers = None if categorical or values.dtype.kind == "b" else _as_numbers(values)
    if numbers is None or _few_integers(numbers):
        return _by_group(values, title)
    return _by_number(numbers, title)


def _rgb(*colours: str) -> np.ndarray:
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255


def _batches(values: np.ndarray) -> Iterator[np.ndarray]:
    return (values[start : start + _BATCH] for start in range(0, len(values), _BATCH))


def _as_numbers(values: np.ndarray) -> np.ndarray | None:
    if values.dtype.kind in "iuf":
        return values
    texts = (str(value).strip().lower() for batch in _batches(values) for value in batch.tolist())
    if any(_DECIMAL_COMMA.fullmatch(str(value).strip()) for value in values[:1000].tolist()):
        texts = (text.replace(",", ".") for text in texts)
    try:  # Python would read the group "1_2" as twelve.
        return np.fromiter((np.nan if t in _NO_NUMBER else float(t.replace("_", " ")) for t in texts), float)
    except ValueError:
        return None


def _few_integers(numbers: np.ndarray) -> bool:
    seen = np.zeros(0)
    for batch in _batches(numbers):
        seen = np.union1d(seen, batch[np.isfinite(batch)])
        if len(seen) > _MOST_WHOLE_NUMBERS or np.any(seen % 1):
            return False
    return len(seen) <= max(2, len(numbers) // 2)


def _by_number(numbers: np.ndarray, title: str) -> Colouring:
    """The ramp leaves out the hundredth at each end, or a few extremes would give all other samples one colour."""
    some = numbers[:: -(-len(numbers) // 1_000_000)]
    some = some[np.isfinite(some)] if np.isfinite(some).any() else numbers[np.isfinite(numbers)]
    low, high = float(np.quantile(some, 0.01, method="lower")), float(np.quantile(some, 0.99, method="higher"))
    if low == high:
        low, high = float(some.min()), float(some.max() if some.max() > some.min() else low + max(1, abs(low)))
    codes = np.empty(len(numbers), np.uint8)
    for batch, out in zip(_batches(numbers), _batches(codes), strict=True):
        levels = np.clip((batch.astype(float) - low) / (high - low) * _LEVELS, 0, _LEVELS - 1)
        out[:] = np.where(np.isfinite(batch), levels, _LEVELS)
    stops = np.linspace(0, _LEVELS - 1, len(RAMP))
    ramp = np.column_stack([np.interp(np.arange(_LEVELS), stops, channel) for channel in _rgb(*RAMP).T])
    return Colouring(codes, np.vstack([ramp, _rgb(GREY)]), title, values=numbers, span=(low, high))


def _by_group(values: np.ndarray, title: str) -> Colouring:
    """The largest groups get a colour each, in the natural order of their names. The rest share a grey."""
    sizes: Counter[str] = Counter()
    for batch in _batches(values):
        sizes.update(_names(batch))
        if len(sizes) > _MOST_DIFFERENT:
            raise InputError(f"{title or 'color'} has over {_MOST_DIFFERENT:,} different values. Colour by a group.")
    unnamed = sizes.pop("", 0)
    kept = sizes.most_common(_MOST_GROUPS if len(sizes) <= _MOST_GROUPS else _MOST_GROUPS - 1)
    names = sorted((name for name, _ in kept), key=natural)
    entries = [(name, sizes[name], _GROUP_COLOURS[code % len(_GROUP_COLOURS)]) for code, name in enumerate(names)]
    code_of = defaultdict(lambda: len(names), {name: code for code, name in enumerate(names)})
    if len(sizes) > len(names):
        entries.append((f"{len(sizes) - len(names):,} other groups", sizes.total() - sum(n for _, n in kept), GREY))
    if unnamed:
        code_of[""] = len(entries)
        entries.append(("no label", unnamed, GREY))
    codes = np.concatenate([np.fromiter(map(code_of.__getitem__, _names(b)), np.uint8) for b in _batches(values)])
    groups, counts, colours = zip(*entries, strict=True)
    return Colouring(codes, _rgb(*colours), title, groups, counts)


def _names(batch: np.ndarray) -> list[str]:
    """As text, with none for a missing value."""
    if batch.dtype.kind in "TU":
        return batch.tolist()
    if batch.dtype.kind in "biuf":
        different, index = np.unique(batch, return_inverse=True)
        names = ["" if value != value else str(value).removesuffix(".0") for value in different.tolist()]
        return np.array(names, object)[index].tolist()
    texts = (value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in batch.tolist())
    return ["" if text in ("None", "nan", "<NA>", "NaT") else text for text in texts]
