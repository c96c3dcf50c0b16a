"""HDF5 datasets whose entries lie in other files. HDF5 reads what it cannot find there as the fill value."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import h5py

from bigpca.arrays.location import Location
from bigpca.errors import InputError

Opener = Callable[[Location], AbstractContextManager[h5py.File]]


def linked_files(dataset: h5py.Dataset, location: Location | None, opener: Opener) -> tuple[Location, ...]:
    """The other files of a virtual or externally stored dataset, once it is clear that they hold all their parts."""
    if not (dataset.is_virtual or dataset.external):
        return ()
    what = f"{dataset.name} in {location or 'the HDF5 file'}"
    sources = dataset.virtual_sources() if dataset.is_virtual else []
    if location and not location.local and (dataset.external or any(source.file_name != "." for source in sources)):
        raise not_by_url(what)
    found = _raw_files(dataset, what)
    for name, key in dict.fromkeys((source.file_name, source.dset_name) for source in sources):
        if "%b" in name + key:  # A pattern: the dataset ends where its files do.
            continue
        file = None if name == "." else _search(name, "HDF5_VDS_PREFIX", dataset, what, beside=True)
        with opener(file) if file else nullcontext(dataset.file) as source:
            if not isinstance(source.get(key), h5py.Dataset):
                raise InputError(f"{what} is virtual, and its part {key} is missing from {file or 'it'}. Restore it.")
        found += [file] if file else []
    return tuple(dict.fromkeys(found))


def not_by_url(what: str) -> InputError:
    return InputError(f"{what} is kept in other files, which HDF5 cannot follow a URL to. Download them all.")


def unmapped_notes(dataset: h5py.Dataset) -> tuple[str, ...]:
    """The sentence for a fit's summary, if the parts of a virtual dataset do not cover it."""
    if None in dataset.maxshape:  # The parts may be unbounded too.
        return ()
    gap = dataset.size - sum(source.vspace.get_select_npoints() for source in dataset.virtual_sources())
    note = (
        f"Entries of the virtual dataset {dataset.name} that no file holds, and read as {dataset.fillvalue}: {gap:,}."
    )
    return (note,) if gap > 0 else ()


def _raw_files(dataset: h5py.Dataset, what: str) -> list[Location]:
    found, rest = [], dataset.nbytes
    for name, offset, size in dataset.external or []:
        if share := min(size, rest):
            found.append(_search(name, "HDF5_EXTFILE_PREFIX", dataset, what, beside=False))
            if found[-1].size() < offset + share:
                raise InputError(f"{found[-1]}, which holds {what}, is truncated. Copy or write it again.")
            rest -= share
    return found


def _search(name: str, variable: str, dataset: h5py.Dataset, what: str, beside: bool) -> Location:
    """The file that HDF5 opens for `name`. Only for virtual datasets does it look `beside` the dataset's own file."""
    home = os.path.dirname(os.path.abspath(dataset.file.filename))
    prefixes = [part.replace("${ORIGIN}", home) for part in os.environ.get(variable, "").split(os.pathsep) if part]
    folders = [*prefixes, home, ""] if beside else prefixes or [""]
    short = os.path.basename(name) if beside and os.path.isabs(name) else name
    for path in [*[name] * os.path.isabs(name), *(os.path.join(folder, short) for folder in folders)]:
        if os.path.isfile(path):
            return Location.of(path)
    raise InputError(f"{name}, which holds a part of {what}, is missing. Restore it, or set {variable} to its folder.")
