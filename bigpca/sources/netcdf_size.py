"""How long a NetCDF 3 file has to be. The library does not say, and reads zeros past the end of a truncated one."""

from __future__ import annotations

import math
import os
from typing import IO, Any

_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def needed_bytes(file: IO[bytes], dataset: Any) -> int:
    """Where the header of `file` or its last value ends. `dataset` is that file, as netCDF4 has opened it."""
    variables = list(dataset.variables.values())
    starts = _starts(file)
    in_records = [bool(v.dimensions) and v.get_dims()[0].isunlimited() for v in variables]
    sizes = [math.prod(v.shape[record:]) * v.dtype.itemsize for v, record in zip(variables, in_records, strict=True)]
    parts = [size for size, record in zip(sizes, in_records, strict=True) if record]
    stride = parts[0] if len(parts) == 1 else sum(map(_padded, parts))
    ends = (
        start + size + ((variable.shape[0] - 1) * stride if record else 0)
        for variable, start, size, record in zip(variables, starts, sizes, in_records, strict=True)
        if variable.size
    )
    return max([file.tell(), *ends])


def _starts(file: IO[bytes]) -> list[int]:
    """Each variable's offset. This reads the header to its end."""
    version = file.read(4)[3]
    width = 8 if version == 5 else 4  # Of a count.

    def number(size: int = width) -> int:
        data = file.read(size)
        file.seek(size - len(data), os.SEEK_CUR)  # Past the end of a header that was cut.
        return int.from_bytes(data, "big")

    def skip(size: int) -> None:
        file.seek(_padded(size), os.SEEK_CUR)

    def items() -> range:
        skip(4)  # The list's tag.
        return range(number())

    def skip_attributes() -> None:
        for _ in items():
            skip(number())  # Its name.
            skip(_TYPE_BYTES.get(number(4), 0) * number())

    skip(width)  # The number of records.
    for _ in items():
        skip(number() + width)  # A dimension's name and length.
    skip_attributes()
    starts = []
    for _ in items():
        skip(number())  # A variable's name.
        skip(number() * width)  # Its dimensions.
        skip_attributes()
        skip(4 + width)  # Its type and size.
        starts.append(number(4 if version == 1 else 8))
    return starts


def _padded(size: int) -> int:
    return size + -size % 4
