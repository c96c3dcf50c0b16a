"""From what the user gave to a source. Each format's module is imported only when it is needed."""

from __future__ import annotations

import fnmatch
import glob
import importlib
import inspect
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bigpca.errors import InputError, listing
from bigpca.io.arrays.base import STORED_ROWS
from bigpca.io.limits import ReadLimits, allowance, allowed, thread_count
from bigpca.io.location import Location
from bigpca.io.memory import MemorySource
from bigpca.io.metadata import CHECKS
from bigpca.io.scratch import PREFIX as SCRATCH_PREFIX
from bigpca.io.source import Source
from bigpca.io.urls import split_query
from bigpca.notes import warn_of_changes


class HasShape(Protocol):
    """An array, sparse matrix, data frame, AnnData object or source."""

    @property
    def shape(self) -> Any: ...


class HasKeys(Protocol):
    """A container of arrays, such as an h5py or Zarr group or an xarray dataset."""

    def keys(self) -> Any: ...


class HasSchema(Protocol):
    """A lazy table, such as an Arrow dataset or a Polars lazy frame."""

    @property
    def schema(self) -> Any: ...


_Input: TypeAlias = str | os.PathLike[str] | Source | ArrayLike | HasShape | HasKeys | HasSchema
# Anything that `bigpca.open` takes.
MatrixLike: TypeAlias = _Input | Sequence[_Input]

_JOIN_AXES = {None: None, "rows": 0, "columns": 1}

# Modules whose `open_file(location, **options)` reads files with these endings.
_BY_ENDING = {
    "io.arrays.npy": (".npy",),
    "io.grids.hdf5": (".h5", ".hdf5", ".hdf", ".he5"),
    "io.grids.zarr": (".zarr", ".zarr.zip", ".vcz", ".vcz.zip", ".vcz3.zip"),
    "io.grids.netcdf": (".nc", ".nc4", ".cdf"),
    "single_cell.formats.anndata": (".h5ad",),
    "single_cell.formats.loom": (".loom",),
    "io.sparse.matrix_market": (".mtx", ".mtx.gz"),
    "io.sparse.npz": (".npz",),
    "io.tables.parquet": (".parquet", ".pq"),
    "io.tables.text": (".csv", ".tsv", ".txt", ".tab", ".csv.gz", ".tsv.gz", ".txt.gz", ".tab.gz"),
    "io.tables.gct": (".gct", ".gct.gz"),
    "genetics.formats.bed": (".bed", ".bim", ".fam"),
    "genetics.formats.pgen": (".pgen", ".pvar", ".psam", ".pvar.zst"),
    "genetics.formats.vcf": (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf"),
}
_HDF5, _NETCDF_3 = b"\x89HDF\r\n\x1a\n", (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_BY_SIGNATURE = {b"\x93NUMPY": "io.arrays.npy", b"PAR1": "io.tables.parquet"}
_BY_CONTENTS = {
    "io.grids.zarr": ("zarr.json", ".zarray", ".zgroup"),
    "io.sparse.matrix_market": ("matrix.mtx", "matrix.mtx.gz"),
}
# The module and function that take an object whose class, or a base of it, has a name that starts like this.
_BY_CLASS = {
    "numpy.memmap": ("io.arrays.npy", "from_memmap"),
    "h5py.": ("io.grids.hdf5", "from_object"),
    "zarr.": ("io.grids.zarr", "from_object"),
    "dask.array.": ("io.dask_array", "DaskSource"),
    "scipy.sparse.": ("io.sparse.scipy", "from_object"),
    "anndata.AnnData": ("single_cell.formats.anndata", "from_object"),
    "anndata._core.anndata.": ("single_cell.formats.anndata", "from_object"),
    "pandas.": ("io.tables.frames", "from_pandas"),
    "dask.dataframe.": ("io.tables.frames", "from_dask"),
    "xarray.": ("io.grids.xarray", "from_object"),
}
# Any other data frame, such as an Arrow table or dataset or a Polars frame, has one of these methods.
_FRAME_METHODS = ("__arrow_c_stream__", "scanner", "to_reader", "collect_batches", "__dataframe__")


def open_source(
    data: Any,
    *,
    transpose: bool = False,
    sample_dims: str | Sequence[str] | None = None,
    samples: Any = None,
    features: Any = None,
    join: str | None = None,
    storage_options: dict[str, Any] | None = None,
    genotypes: bool = False,
    missing_code: float | None = None,
    skip_checks: str | Sequence[str] = (),
    n_jobs: int | None = None,
    **options: Any,
) -> Source:
    """Describe `data` as a samples × features matrix. This reads metadata and labels, and parses text.

    Parameters
    ----------
    data
        A path or URL, a source, an array, a data frame, or an open h5py, Zarr, AnnData or xarray object. A glob
        pattern is joined in natural order, and a list of paths or sources in the order given.
    transpose
        Take the stored rows as features and the columns as samples.
    sample_dims
        The dimension of a grid that the samples run along, or several. By default, its time axis.
    samples, features
        The ones to keep, as names, indices, a boolean mask or a slice.
    join
        "rows" or "columns": what several inputs each add, before any transposing. By default, what their
        names or shapes prove.
    storage_options
        Passed to fsspec for a URL.
    key
        The dataset, variable or layer to use in a file that holds several.
    id_column, columns, drop_columns
        For tables: the column that names the rows, those that are the features, and those to leave out.
    delimiter, decimal, header, header_rows, footer_rows, drop_rows, encoding, keep_summaries
        For text tables, where the file leaves a doubt.
    skip_checks
        Checks that doubt the data and are to be overridden: "variant-sites" (VCFs of variant sites only) or
        "value-scale" (counts or logarithms).
    n_jobs
        The most threads that parse a table.
    """
    return open_input(
        data,
        allowance(),
        transpose=transpose,
        sample_dims=sample_dims,
        samples=samples,
        features=features,
        join=join,
        storage_options=storage_options,
        genotypes=genotypes,
        missing_code=missing_code,
        skip_checks=skip_checks,
        n_jobs=n_jobs,
        **options,
    )


def open_input(
    data: MatrixLike,
    limits: ReadLimits,
    *,
    transpose: bool = False,
    sample_dims: str | Sequence[str] | None = None,
    samples: Any = None,
    features: Any = None,
    join: str | None = None,
    storage_options: dict[str, Any] | None = None,
    genotypes: bool = False,
    missing_code: float | None = None,
    skip_checks: str | Sequence[str] = (),
    n_jobs: int | None = None,
    **options: Any,
) -> Source:
    """Do what `bigpca.open` does, within the `limits` of a running call."""
    if join not in _JOIN_AXES:
        raise InputError(f"join must be 'rows', 'columns' or None, not {join!r}.")
    skipped = frozenset([skip_checks] if isinstance(skip_checks, str) else skip_checks)
    if unknown := skipped.difference(CHECKS):
        raise InputError(f"There is no check {listing(unknown)} to skip. The checks are {listing(CHECKS)}.")
    options["sample_dims"] = STORED_ROWS if transpose and sample_dims is None else sample_dims
    options = {name: value for name, value in options.items() if value is not None}
    before = limits.labels
    with allowed(replace(limits, threads=limits.threads if n_jobs is None else thread_count(n_jobs))) as own:
        parts, axis = _parts(data, storage_options, options), _JOIN_AXES[join]
    limits.labels = before + own.labels
    if skipped:
        parts = [part.described(skip_checks=part.traits.skip_checks | skipped) for part in parts]
    if genotypes or missing_code is not None:
        from bigpca.genetics.formats.allele_counts import as_genotypes

        parts = [as_genotypes(part.T if transpose else part, missing_code) for part in parts]
        transpose, axis = False, 1 - axis if transpose and axis is not None else axis
    if len(parts) > 1:
        from bigpca.io import join as joined

        parts = [
            joined.join(
                parts, axis, **({"limits": limits} if "limits" in inspect.signature(joined.join).parameters else {})
            )
        ]
    warn_of_changes(parts[0].traits.records)
    return (parts[0].T if transpose else parts[0]).select(samples, features)


def _parts(data: Any, storage_options: dict[str, Any] | None, options: dict[str, Any]) -> list[Source]:
    """A source for each file or object that `data` names."""
    several = isinstance(data, list | tuple) and len(data) > 0 and is_whole_input(data[0])
    parts: list[Source] = []
    opened: dict[Location, Location] = {}  # Each file, and the one that it was opened through.
    for item in data if several else [data]:
        if not isinstance(item, str | os.PathLike):
            parts.append(_from_object(item, options))
            continue
        location = Location.of(item, storage_options)
        try:
            for location in expand(location):  # noqa: B020
                if opened.get(location) == location:
                    raise InputError(f"{location} is given twice, and would count double. Give it once.")
                if location not in opened:  # A pattern may match a .bed file and its .bim and .fam too.
                    part = _call(_format_of(location), "open_file", location, options)
                    parts.append(part.derived("open", part.traits.files, sorted(options.items())))
                    for file in parts[-1].traits.files:  # Its layout and labels hold only for the file as it is now.
                        file.opened_as[:] = [] if file.name.startswith(SCRATCH_PREFIX) else [file.fingerprint()]
                    opened |= dict.fromkeys((location, *parts[-1].traits.files), location)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or location}: {error.strerror or error}.") from error
    return parts


def is_whole_input(item: Any) -> bool:
    """Whether a list of these is several inputs. A list of NumPy arrays or of lists is one, with a sample in each."""
    matrix = len(getattr(item, "shape", ())) >= 2 and not isinstance(item, np.ndarray)
    return matrix or isinstance(item, str | os.PathLike) or (_is_frame(item) and not hasattr(item, "__array__"))


def _is_frame(data: Any) -> bool:
    return any(hasattr(type(data), name) for name in _FRAME_METHODS)


def _format_of(location: Location) -> str:
    if not location.exists():
        if Location(f"{location.path}.bed", location.options).exists():
            raise InputError(f"{location} does not exist. For PLINK genotypes, give the .bed file: {location}.bed")
        raise InputError(f"{location} does not exist. Check the path.")
    named = next((module for module, endings in _BY_ENDING.items() if location.name.lower().endswith(endings)), None)
    # An ending is trusted where a look would cost a request, or would take bytes from a pipe.
    if named and (named == "io.grids.netcdf" or not (location.local and os.path.isfile(location.path))):
        return named
    if location.is_folder():
        found = (module for module, names in _BY_CONTENTS.items() if any((location / n).exists() for n in names))
        return next(found, "io.tables.parquet")
    with location.open() as file:
        start = file.read(8)
    if start.startswith(_NETCDF_3):
        return "io.grids.netcdf"
    if start == _HDF5 and named not in ("single_cell.formats.anndata", "single_cell.formats.loom"):
        return "io.grids.hdf5"
    if named:
        return named
    # MATLAB's files are HDF5 too, but with each matrix transposed.
    if not start.startswith(b"MATLAB") and _has_user_block(location):
        return "io.grids.hdf5"
    for signature, module in _BY_SIGNATURE.items():
        if start.startswith(signature):
            return module
    if location.name.lower().endswith((".xls", ".xlsx", ".ods")):
        raise InputError(f"{location} is a spreadsheet. Save its sheet as CSV UTF-8, and give that file.")
    known = ", ".join(endings[0] for endings in _BY_ENDING.values())
    raise InputError(f"{location} is not in a format that bigpca reads. Save it as one of: {known}.")


def _has_user_block(location: Location) -> bool:
    """Whether HDF5 starts at byte 512, 1024, 2048 or the like."""
    return any(location.read(2**power, 8) == _HDF5 for power in range(9, (location.size() - 8).bit_length()))


def _from_object(data: Any, options: dict[str, Any]) -> Source:
    for kind in type(data).__mro__:
        for prefix, (module, function) in _BY_CLASS.items():
            if f"{kind.__module__}.{kind.__name__}".startswith(prefix):
                return _call(module, function, data, options)
    if _is_frame(data):
        return _call("io.tables.arrow_frames", "from_object", data, options)
    if others := _asked(options):
        raise InputError(f"The option {min(others)} does not apply to a {type(data).__name__}.")
    if isinstance(data, Source):
        return data
    if not (isinstance(data, list | tuple) or hasattr(data, "__array__")):
        raise TypeError(f"Cannot read a matrix from a {type(data).__name__}. Give a path, an array or a source.")
    return MemorySource(np.asanyarray(data))


def _call(module: str, function: str, data: Any, options: dict[str, Any]) -> Source:
    """Run an opener. An option that it does not take is refused rather than ignored."""
    opener = getattr(importlib.import_module(f"bigpca.{module}"), function)
    known = list(inspect.signature(opener).parameters)[1:]
    given = {"limits": allowance()} if "limits" in known else {}
    known = [name for name in known if name != "limits"]
    if others := _asked(options).difference(known):
        what = data if isinstance(data, Location) else f"a {type(data).__name__}"
        remedy = f"Its own options are {', '.join(known)}" if known else "Leave it out"
        raise InputError(f"The option {min(others)} does not apply to {what}. {remedy}.")
    return opener(data, **given, **{name: value for name, value in options.items() if name in known})


def _asked(options: dict[str, Any]) -> set[str]:
    """The options that the user gave. `transpose` implies the stored rows, which every format has."""
    return {name for name, value in options.items() if value is not STORED_ROWS}


_LOGIN = re.compile(r"^\w+://[^/]*@")  # A password may hold a star.


def natural(name: object) -> list[list[str | int]]:
    """A sort key that puts chr2 before chr10, chr22 before chrX, and raw.h5 before raw2.h5."""
    words = (re.split(r"(\d+)", word) for word in str(name).casefold().split("."))
    return [[int(part) if position % 2 else part for position, part in enumerate(parts)] for parts in words]


def expand(location: Location) -> list[Location]:
    """What the pattern `location` matches, in natural order. A name that exists is no pattern."""
    # In a URL, a question mark starts the query, and brackets may hold an IPv6 address.
    start, query = split_query(location.path)
    magic = re.search(r"[*?[]", location.path) if location.local else "*" in _LOGIN.sub("", start)
    if not magic or (location.local and location.exists()):
        return [location]
    if location.local:
        found = [replace(location, path=path) for path in glob.glob(location.path, recursive=True)]
    else:
        folder = start[: start.rindex("/", 0, start.index("*", len(start) - len(_LOGIN.sub("", start)))) + 1]
        found = [replace(location, path=folder + query)]
        for pattern in start.removeprefix(folder).strip("/").split("/"):
            found = [parent / name for parent in found for name in fnmatch.filter(parent.remote().children(), pattern)]
    if not found:
        raise InputError(f"No file matches the pattern {location}. Check the path.")
    return sorted(found, key=natural)
