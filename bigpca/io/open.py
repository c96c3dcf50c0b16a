"""`bigpca.open`: expands patterns, finds each input's format in the registry, and joins the sources."""

from __future__ import annotations

import fnmatch
import glob
import inspect
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.errors import InputError, listing
from bigpca.io.arrays.base import STORED_ROWS, MemorySource
from bigpca.io.labels import Selection
from bigpca.io.limits import ReadLimits, thread_count
from bigpca.io.location import Location
from bigpca.io.metadata import CHECKS
from bigpca.io.scratch import PREFIX as SCRATCH_PREFIX
from bigpca.io.source import Source
from bigpca.io.urls import split_query
from bigpca.notes import warn_of_changes
from bigpca.registry import AS_GENOTYPES, FORMATS, Format, load
from bigpca.words import natural_key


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

_JOIN_AXES = {None: None, "rows": SAMPLES, "columns": FEATURES}
# Every data frame, such as an Arrow table or dataset or a Polars frame, has one of these methods.
_FRAME_METHODS = ("__arrow_c_stream__", "scanner", "to_reader", "collect_batches", "__dataframe__")
_SIGNATURE_BYTES = 8
_LOGIN = re.compile(r"^\w+://[^/]*@")  # A password may hold a star.


def open(
    data: MatrixLike,
    *,
    transpose: bool = False,
    sample_dims: str | Sequence[str] | None = None,
    samples: Selection | None = None,
    features: Selection | None = None,
    join: Literal["rows", "columns"] | None = None,
    storage_options: dict[str, Any] | None = None,
    key: str | None = None,
    id_column: str | None = None,
    columns: str | Sequence[str] | None = None,
    drop_columns: str | Sequence[str] | None = None,
    drop_rows: str | Sequence[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    header_rows: int | None = None,
    footer_rows: int | None = None,
    encoding: str | None = None,
    keep_summaries: bool | None = None,
    genotypes: bool = False,
    missing_code: float | None = None,
    skip_checks: str | Sequence[str] = (),
    n_jobs: int | None = None,
) -> Source:
    """Open `data` as a samples × features matrix, without loading it.

    Only metadata and labels are read, except that text is parsed once into a temporary file. An option that the
    input's format does not have is refused.

    Parameters
    ----------
    data : path, URL, array, data frame, Source, or list of these
        Open h5py, Zarr, AnnData and xarray objects are taken too. The files of a glob pattern are joined in natural
        order, and the items of a list in the order given.
    transpose : bool, default False
        Take the stored rows as features and the stored columns as samples.
    sample_dims : str or list of str, optional
        The dimensions of a grid that the samples run along. By default, its time axis.
    samples, features : names, indices, boolean mask or slice, optional
        The samples and features to keep, in that order.
    join : {"rows", "columns"}, optional
        What each of several inputs adds, before any transposing. By default, what their names or shapes prove.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    key : str, optional
        The dataset, variable or layer to use in a file that holds several.
    id_column : str, optional
        The column of a table that names the rows.
    columns, drop_columns : str or list of str, optional
        The columns of a table that are the features, or those to leave out.
    drop_rows : str or list of str, optional
        The names of the rows of a table to leave out.
    delimiter, decimal : str, optional
        The field separator and the decimal mark of a text table, where the file leaves a doubt.
    header : bool, optional
        Whether a text table starts with the names of its columns, where the file leaves a doubt.
    header_rows, footer_rows : int, optional
        How many rows of a text table are its header, and how many at its end are not data.
    encoding : str, optional
        The encoding of a text table. By default, UTF-8.
    keep_summaries : bool, optional
        Take rows and columns of a table that look like totals or means as data.
    genotypes : bool, default False
        Take an array or table of 0, 1 and 2 as allele counts.
    missing_code : float, optional
        The value that marks a missing call in such allele counts. It implies `genotypes`.
    skip_checks : str or list of str, optional
        The checks of the data to override: "variant-sites" (VCFs of variant sites only) or "value-scale" (counts or
        logarithms).
    n_jobs : int, optional
        The most threads that parse a table. By default, all permitted cores.

    Returns
    -------
    Source
        A description of the matrix, which every estimator and function of bigpca accepts.

    Raises
    ------
    InputError
        If the input is absent, damaged or ambiguous. The message names the remedy.

    Examples
    --------
    >>> import bigpca
    >>> import numpy as np
    >>> np.save("day1.npy", np.zeros((30, 4)))
    >>> np.save("day2.npy", np.ones((20, 4)))
    >>> bigpca.open("day*.npy").shape
    (50, 4)
    >>> bigpca.open("day1.npy", transpose=True, features=slice(10))
    <bigpca source: 4 samples × 10 features, dense float64 from day1.npy>
    """
    return open_input(
        data,
        ReadLimits(),
        transpose=transpose,
        sample_dims=sample_dims,
        samples=samples,
        features=features,
        join=join,
        storage_options=storage_options,
        key=key,
        id_column=id_column,
        columns=columns,
        drop_columns=drop_columns,
        drop_rows=drop_rows,
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        header_rows=header_rows,
        footer_rows=footer_rows,
        encoding=encoding,
        keep_summaries=keep_summaries,
        genotypes=genotypes,
        missing_code=missing_code,
        skip_checks=skip_checks,
        n_jobs=n_jobs,
    )


def open_input(
    data: MatrixLike,
    limits: ReadLimits,
    *,
    transpose: bool = False,
    sample_dims: str | Sequence[str] | None = None,
    samples: Selection | None = None,
    features: Selection | None = None,
    join: str | None = None,
    storage_options: dict[str, Any] | None = None,
    genotypes: bool = False,
    missing_code: float | None = None,
    skip_checks: str | Sequence[str] = (),
    n_jobs: int | None = None,
    **format_options: Any,
) -> Source:
    """Do what `bigpca.open` does, within the `limits` of a running call. The labels read are counted in `limits`."""
    if join not in _JOIN_AXES:
        raise InputError(f"join must be 'rows', 'columns' or None, not {join!r}.")
    axis = _JOIN_AXES[join]
    skipped = frozenset([skip_checks] if isinstance(skip_checks, str) else skip_checks)
    if unknown := skipped.difference(CHECKS):
        raise InputError(f"There is no check {listing(unknown)} to skip. The checks are {listing(CHECKS)}.")
    format_options["sample_dims"] = STORED_ROWS if transpose and sample_dims is None else sample_dims
    options = {name: value for name, value in format_options.items() if value is not None}

    own_limits = replace(limits, threads=limits.threads if n_jobs is None else thread_count(n_jobs))
    try:
        parts = _open_parts(data, own_limits, storage_options, options)
    finally:
        limits.labels += own_limits.labels

    if skipped:
        parts = [part.with_metadata(skip_checks=part.traits.skip_checks | skipped) for part in parts]
    if genotypes or missing_code is not None:
        if transpose:  # Allele counts are packed by variant, so each part is transposed before it is converted.
            parts = [part.T for part in parts]
            axis = None if axis is None else 1 - axis
            transpose = False
        parts = [load(AS_GENOTYPES)(part, missing_code) for part in parts]
    source = parts[0]
    if len(parts) > 1:
        from bigpca.io.join import join as join_sources  # It loads much that a single input does not need.

        source = join_sources(parts, axis, limits)
    warn_of_changes(source.traits.records)
    if transpose:
        source = source.T
    return source.select(samples, features)


def is_whole_input(item: object) -> bool:
    """Whether a list of such items is several inputs. A list of NumPy arrays or lists is one, with a sample in each."""
    matrix = len(getattr(item, "shape", ())) >= 2 and not isinstance(item, np.ndarray)
    return matrix or isinstance(item, str | os.PathLike) or (_is_frame(item) and not hasattr(item, "__array__"))


def _is_frame(data: object) -> bool:
    return any(hasattr(type(data), name) for name in _FRAME_METHODS)


def _open_parts(
    data: Any, limits: ReadLimits, storage_options: dict[str, Any] | None, options: dict[str, Any]
) -> list[Source]:
    """Return a source for each file or object that `data` names."""
    several = isinstance(data, list | tuple) and len(data) > 0 and is_whole_input(data[0])
    parts: list[Source] = []
    opened_through: dict[Location, Location] = {}
    for item in data if several else [data]:
        if not isinstance(item, str | os.PathLike):
            parts.append(_open_object(item, limits, options))
            continue
        location = pattern = Location.of(item, storage_options)
        try:
            for location in _expand(pattern):
                if opened_through.get(location) == location:
                    raise InputError(f"{location} is given twice, and would count double. Give it once.")
                if location not in opened_through:  # A pattern may match the companion files of an input too.
                    part = _open_file(location, limits, options)
                    parts.append(part)
                    opened_through |= dict.fromkeys((location, *part.traits.files), location)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or location}: {error.strerror or error}.") from error
    return parts


def _open_file(location: Location, limits: ReadLimits, options: dict[str, Any]) -> Source:
    """Open one file or folder. Its layout and labels hold only while it is unchanged, so its fingerprint is noted."""
    source = _call_opener(_format_of(location).function("open_file"), location, limits, options)
    for file in source.traits.files:
        file.opened_as[:] = [] if file.name.startswith(SCRATCH_PREFIX) else [file.fingerprint()]
    return source.with_derivation("open", source.traits.files, sorted(options.items()))


def _open_object(data: Any, limits: ReadLimits, options: dict[str, Any]) -> Source:
    """Open an array, data frame or container. Classes are matched by name, so that no library has to be imported."""
    for kind in type(data).__mro__:
        class_name = f"{kind.__module__}.{kind.__name__}"
        for entry in FORMATS.values():
            for prefix, function in entry.classes.items():
                if class_name.startswith(prefix):
                    return _call_opener(entry.function(function), data, limits, options)
    if _is_frame(data):
        return _call_opener(FORMATS["arrow"].function("from_object"), data, limits, options)
    if given := _given(options):
        raise InputError(f"The option {min(given)} does not apply to a {type(data).__name__}.")
    if isinstance(data, Source):
        return data
    if not (isinstance(data, list | tuple) or hasattr(data, "__array__")):
        raise TypeError(f"Cannot read a matrix from a {type(data).__name__}. Give a path, an array or a source.")
    return MemorySource(np.asanyarray(data))


def _call_opener(opener: Callable[..., Source], data: object, limits: ReadLimits, options: dict[str, Any]) -> Source:
    """Call a format's function. An option that it does not take is refused rather than ignored."""
    accepted = list(inspect.signature(opener).parameters)[2:]
    if others := _given(options).difference(accepted):
        what = data if isinstance(data, Location) else f"a {type(data).__name__}"
        remedy = f"Its own options are {', '.join(accepted)}" if accepted else "Leave it out"
        raise InputError(f"The option {min(others)} does not apply to {what}. {remedy}.")
    return opener(data, limits, **{name: options[name] for name in accepted if name in options})


def _given(options: dict[str, Any]) -> set[str]:
    """Return the options that the user gave. `STORED_ROWS` comes from `transpose` and suits all formats."""
    return {name for name, value in options.items() if value is not STORED_ROWS}


def _format_of(location: Location) -> Format:
    """Identify a file or folder by its ending, the files in it or its first bytes."""
    formats = FORMATS.values()
    if not location.exists():
        for entry in formats:
            if entry.hint and Location(location.path + entry.endings[0], location.options).exists():
                raise InputError(f"{location} does not exist. {entry.hint}: {location}{entry.endings[0]}")
        raise InputError(f"{location} does not exist. Check the path.")
    name = location.name.lower()
    by_ending = next((entry for entry in formats if name.endswith(entry.endings)), None)
    # An ending is trusted where a look inside would cost a request, or would take bytes from a pipe.
    if by_ending and (by_ending.ending_wins or not (location.local and os.path.isfile(location.path))):
        return by_ending
    if location.is_folder():
        for entry in formats:
            if any((location / file).exists() for file in entry.folder_files):
                return entry
        return FORMATS["parquet"]  # A dataset's files may have any names.

    with location.open() as file:
        start = file.read(_SIGNATURE_BYTES)
    signed = next((name for name, entry in FORMATS.items() if start.startswith(entry.signatures)), None)
    if signed and FORMATS[signed].signature_wins and not (by_ending and signed in by_ending.inside):
        return FORMATS[signed]
    if by_ending:
        return by_ending
    # MATLAB's files are HDF5 behind a user block too, but with each matrix transposed.
    if not start.startswith(b"MATLAB") and _is_hdf5_with_user_block(location):
        return FORMATS["hdf5"]
    if signed:
        return FORMATS[signed]
    if name.endswith((".xls", ".xlsx", ".ods")):
        raise InputError(f"{location} is a spreadsheet. Save its sheet as CSV UTF-8, and give that file.")
    known = ", ".join(entry.endings[0] for entry in formats if entry.endings)
    raise InputError(f"{location} is not in a format that bigpca reads. Save it as one of: {known}.")


def _is_hdf5_with_user_block(location: Location) -> bool:
    """Whether HDF5's signature is at byte 512, 1024, 2048 or a higher power of two."""
    powers = range(9, (location.size() - _SIGNATURE_BYTES).bit_length())
    return any(location.read(2**power, _SIGNATURE_BYTES) in FORMATS["hdf5"].signatures for power in powers)


def _expand(pattern: Location) -> list[Location]:
    """Return the files that a glob pattern matches, in natural order. A name that exists is no pattern."""
    if pattern.local:
        if not re.search(r"[*?[]", pattern.path) or pattern.exists():
            return [pattern]
        found = [replace(pattern, path=path) for path in glob.glob(pattern.path, recursive=True)]
    else:
        # In a URL only a star makes a pattern: a question mark starts the query, and brackets may hold an IPv6 address.
        url, query = split_query(pattern.path)
        login = _LOGIN.match(url)
        star = url.find("*", login.end() if login else 0)
        if star < 0:
            return [pattern]
        folder = url[: url.rindex("/", 0, star) + 1]
        found = [replace(pattern, path=folder + query)]
        for part in url.removeprefix(folder).strip("/").split("/"):
            found = [parent / name for parent in found for name in fnmatch.filter(parent.remote().children(), part)]
    if not found:
        raise InputError(f"No file matches the pattern {pattern}. Check the path.")
    return sorted(found, key=natural_key)
