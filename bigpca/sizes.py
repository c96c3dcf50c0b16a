"""Memory sizes as people write them."""

from __future__ import annotations

import numbers
import re
from typing import cast

from bigpca.errors import InputError, brief

MB = 1_000_000
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([kmgtp])(i?))?b?", re.ASCII)


def parse_size(size: object) -> int:
    """Bytes in `size`: a number, or text such as "512MB", "1.5 GiB" or "4g". 1 GB is 10⁹ bytes and 1 GiB is 2³⁰."""
    if isinstance(size, bool) or not isinstance(size, str | numbers.Real):
        raise TypeError(f"memory must be a size such as '2GB' or a number of bytes, not {type(size).__name__}.")
    if isinstance(size, str):
        match = _SIZE.fullmatch(size.strip().lower())
        if not match:
            raise InputError(f"Cannot read {size[:40]!r} as a memory size. Write it like '512MB', '2GB' or '1.5GiB'.")
        number, prefix, binary = match.groups()
        value = float(number) * (1024 if binary else 1000) ** ("kmgtp".index(prefix) + 1 if prefix else 0)
        if match[0] == number and 0 < value < 100_000:  # Other programs take megabytes or gigabytes.
            raise InputError(f"A memory size of {number} would be bytes. Add the unit, as in '2GB' or '512MB'.")
    else:
        value = cast(float, size)  # Converting an integer could overflow.
    if not 1 <= value < 2**63:
        raise InputError(f"memory must be a positive size such as '2GB', not {brief(repr(size))}.")
    return int(value)


def format_size(size: float) -> str:
    """`size` bytes to three digits, in the units that `parse_size` reads."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"
