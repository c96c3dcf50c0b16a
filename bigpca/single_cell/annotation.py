"""Writing a model's scores, loadings and variances into the AnnData that they describe."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bigpca.engine.output.arrays import to_numpy
from bigpca.engine.output.tables import row_batches
from bigpca.engine.runner import Runner
from bigpca.engine.transform import scores
from bigpca.errors import InputError
from bigpca.io.arrays import groups
from bigpca.io.atomic import keep_permissions, staged_files
from bigpca.io.limits import ReadLimits
from bigpca.io.open import open_input
from bigpca.io.source import Source
from bigpca.model.model import Model
from bigpca.single_cell.formats import anndata

_PLACES = {"obsm": "X_pca", "varm": "PCs", "uns": "pca"}  # Where scanpy keeps a PCA: a name in each group.
_MARK = "bigpca"  # The entry of uns/pca that says who wrote it.
_DICT = {"encoding-type": "dict", "encoding-version": "0.1.0"}


def open_target(
    target: Any, key: str | None, overwrite: bool, skip_checks: str | Sequence[str], limits: ReadLimits
) -> Source:
    """Open the matrix `key` of an AnnData object or path, after checking that a result can be written there."""
    if not overwrite and str(key).strip("/").removeprefix("obsm/") == _PLACES["obsm"]:
        raise InputError(
            f"The result would replace its own input, {key}. If that is meant, give --overwrite (overwrite)."
        )
    if isinstance(target, str | os.PathLike):
        if "://" in os.fspath(target):
            raise InputError("A result can be added only to a local AnnData. For a URL, use `bigpca fit`.")
        if Path(target).expanduser().exists():
            _check_target(Path(target).expanduser(), overwrite)
    elif not hasattr(target, "obsm"):
        raise TypeError(f"The target must be an AnnData or the path of one, not {type(target).__name__}.")
    return open_input(target, limits, key=key, skip_checks=skip_checks)


def annotate(target: Any, source: Source, model: Model, runner: Runner) -> tuple[str, ...]:
    """Write the PCA of `source`, a matrix of `target` as stored or as prepared. Return the notes on it."""
    result = scores(source, model, runner)
    genes = anndata.gene_names(target, runner.limits)  # varm follows var, even for a fit on raw.
    loadings, used = _loadings(model, genes)
    summary = {
        "params": {"zero_center": model.preprocessing.center, "use_highly_variable": used < len(loadings)},
        "variance": model.variances,
        "variance_ratio": model.ratios,
        "residuals": model.residuals,
        _MARK: True,
    }
    if not isinstance(target, str | os.PathLike):
        for parent, value in {"obsm": to_numpy(result, runner), "varm": loadings, "uns": summary}.items():
            getattr(target, parent)[_PLACES[parent]] = value
        return result.traits.notes
    path = Path(target).expanduser().resolve()
    with staged_files(path.parent, f"{path.name}.scores") as folder:
        batches = row_batches(result, folder / "scores.npy", runner)
        first = next(batches)  # This makes the pass, which reads the file, before the file is locked.
        rows = _Rows(result.shape, result.dtype, chain([first], batches))
        _add_to_file(path, {"obsm": rows, "varm": loadings, "uns": summary})
    return result.traits.notes


def _loadings(model: Model, genes: np.ndarray) -> tuple[np.ndarray, int]:
    """Return a row of loadings for each of `genes`, zeros for those that the model lacks, and how many it has."""
    out = np.zeros((len(genes), model.n_components), model.components.dtype)
    if model.features.names is not None:
        columns = {name: column for column, name in enumerate(model.features.names.tolist())}
        at = np.array([columns.get(name, -1) for name in genes.tolist()])
        out[at >= 0] = model.components.T[at[at >= 0]]
        return out, int(np.sum(at >= 0))
    chosen = next((step for step in model.steps if step["step"] == "select"), {"index": slice(None)})
    if chosen.get("of", model.n_features) == len(genes):
        out[chosen["index"]] = model.components.T
    return out, model.n_features


class _Rows(NamedTuple):
    """An array that arrives in batches of rows."""

    shape: tuple[int, int]
    dtype: np.dtype
    batches: Iterable[tuple[slice, np.ndarray]]


def _check_target(path: Path, overwrite: bool) -> None:
    """Raise unless a PCA can be added to the file or store without losing anything but an earlier one of bigpca's."""
    import h5py

    from bigpca.io.arrays.hdf5_patch import locked

    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write to {path}. Make it writable, or work on a copy.")
    if path.is_dir():
        _check_root(_open_store(path), path, overwrite)
    elif h5py.is_hdf5(path):
        with locked(path) as file, h5py.File(file, "r") as root:
            _check_root(root, path, overwrite)
    else:
        raise _not_anndata(path)


def _add_to_file(path: Path, elements: dict[str, Any]) -> None:
    """Put each of `elements`, by its group, in its place. Nothing else in the file or store is rewritten."""
    if path.is_dir():
        _add_to_store(path, elements)
        return
    from bigpca.io.arrays.hdf5_patch import patched

    with patched(path, _PLACES) as root:
        for parent, name in _PLACES.items():
            if not root[parent].attrs:
                root[parent].attrs.update(_DICT)
            _write(root[parent], name, elements[parent])


def _add_to_store(path: Path, elements: dict[str, Any]) -> None:
    """Write the elements beside a Zarr store, and then move each into its place."""
    import zarr

    version = _open_store(path).metadata.zarr_format
    consolidated = (path / ".zmetadata").exists() or (
        version == 3 and '"consolidated_metadata": {' in (path / "zarr.json").read_text()
    )
    with staged_files(path.parent, path.name) as folder:
        new = zarr.open_group(folder / "new", mode="w", zarr_format=version)
        for parent, name in _PLACES.items():
            _write(new, parent, {name: elements[parent]})
        for parent, name in _PLACES.items():
            replaced = path / parent / name  # A new element follows the permissions of `obs`.
            keep_permissions(folder / "new" / parent / name, replaced if replaced.exists() else path / "obs")
            if not (path / parent).exists():
                keep_permissions(folder / "new" / parent, path / "obs")
                os.replace(folder / "new" / parent, path / parent)
                continue
            aside = folder / "new" / f"old {name}"
            try:
                if replaced.exists():
                    os.replace(replaced, aside)
                os.replace(folder / "new" / parent / name, replaced)
            finally:
                if aside.exists() and not replaced.exists():  # Stopped between the two moves.
                    os.replace(aside, replaced)
        shutil.rmtree(folder / "new")
    if consolidated:
        modes = {file: file.stat().st_mode for file in path.iterdir() if file.is_file()}
        zarr.consolidate_metadata(path)
        for file, mode in modes.items():  # Zarr replaces these files with new ones.
            file.chmod(mode)


def _open_store(path: Path) -> Any:
    import zarr

    try:
        return zarr.open_group(path, mode="r", use_consolidated=False)
    except (FileNotFoundError, ValueError) as error:  # Others, such as a lack of permission, say their own cause.
        raise _not_anndata(path) from error


def _not_anndata(path: Path) -> InputError:
    return InputError(f"{path} is not an .h5ad file or an AnnData .zarr folder. For other input, use `bigpca fit`.")


def _check_root(root: Any, path: Path, overwrite: bool) -> None:
    if not anndata.recognises(root):
        raise _not_anndata(path)
    if any(name in root and not groups.is_group(root[name]) for name in ("obs", *_PLACES)):
        raise InputError(f"{path} has the layout of anndata before 0.7. Read and write it once with anndata.")
    taken = [f"{parent}/{name}" for parent, name in _PLACES.items() if f"{parent}/{name}" in root]
    if taken and not overwrite and f"uns/pca/{_MARK}" not in root:
        raise InputError(
            f"{path} has {taken[0]} from another program. To replace it, give overwrite=True (--overwrite)."
        )


def _write(group: Any, name: str, value: Any) -> None:
    """Write a dictionary, a scalar or a numeric array in AnnData's encoding."""
    if isinstance(value, dict):
        group.create_group(name).attrs.update(_DICT)
        for key, item in value.items():
            _write(group[name], key, item)
        return
    value = value if isinstance(value, _Rows) else np.asarray(value)
    if hasattr(group, "store"):  # Zarr, not h5py.
        chunks = (max(1, 250_000 // value.shape[1]), value.shape[1]) if len(value.shape) == 2 else "auto"
        array = group.create_array(name, shape=value.shape, dtype=value.dtype, chunks=chunks)
    else:
        array = group.create_dataset(name, value.shape, value.dtype)
    if isinstance(value, _Rows):
        for rows, values in value.batches:
            array[rows] = values
    else:
        array[...] = value
    array.attrs.update({"encoding-type": "array" if value.shape else "numeric-scalar", "encoding-version": "0.2.0"})
