"""The formats, fields and preprocessing steps that bigpca knows.

Entries name their code as "module:attribute", relative to this package. It is imported on first use, so that start-up
stays quick and the lower layers import no field.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Format:
    """How to recognise one kind of input, and the module that reads it.

    Attributes
    ----------
    module
        For files it has `open_file(location, limits, ...)`, which returns a `Source`. Any further parameters are the
        options of `bigpca.open` that the format accepts.
    endings
        The endings of its file names, in lower case. Messages name the first.
    signatures
        The bytes that its files start with. They identify a file whose ending is unknown.
    signature_wins
        Whether a signature also identifies a file that has the ending of another format.
    ending_wins
        Whether the ending identifies a file whatever its signature.
    folder_files
        A folder that holds one of these files is in this format.
    inside
        The containers, "hdf5" and "zarr", whose groups may be in this format. The module then also has
        `recognises(group, key)` and `from_group(group, limits, key, location)`.
    classes
        For objects: the start of the full name of a class or base class, and the function that takes its instances.
        That function has the parameters of `open_file`, with the object first.
    hint
        What to tell a user who has left off the first ending.
    """

    module: str
    endings: tuple[str, ...] = ()
    signatures: tuple[bytes, ...] = ()
    signature_wins: bool = False
    ending_wins: bool = False
    folder_files: tuple[str, ...] = ()
    inside: tuple[str, ...] = ()
    classes: dict[str, str] = field(default_factory=dict)
    hint: str = ""

    def function(self, name: str) -> Any:
        """Import the format's module, and return one of its functions."""
        return load(f"{self.module}:{name}")


# Where several formats match an input, the first is taken.
FORMATS = {
    "npy": Format("io.arrays.npy", (".npy",), (b"\x93NUMPY",), classes={"numpy.memmap": "from_memmap"}),
    "hdf5": Format(
        "io.grids.hdf5",
        (".h5", ".hdf5", ".hdf", ".he5"),
        (b"\x89HDF\r\n\x1a\n",),
        signature_wins=True,
        classes={"h5py.": "from_object"},
    ),
    "zarr": Format(
        "io.grids.zarr",
        (".zarr", ".zarr.zip", ".vcz", ".vcz.zip", ".vcz3.zip"),
        folder_files=("zarr.json", ".zarray", ".zgroup"),
        classes={"zarr.": "from_object"},
    ),
    "vcf-zarr": Format("genetics.formats.vcf_zarr", inside=("zarr",)),
    "netcdf": Format(
        "io.grids.netcdf",
        (".nc", ".nc4", ".cdf"),
        (b"CDF\x01", b"CDF\x02", b"CDF\x05"),
        signature_wins=True,
        ending_wins=True,
        classes={"netCDF4._netCDF4.Variable": "from_variable", "netCDF4.Variable": "from_variable"},
    ),
    "anndata": Format(
        "single_cell.formats.anndata",
        (".h5ad",),
        inside=("hdf5", "zarr"),
        classes={"anndata.AnnData": "from_object", "anndata._core.anndata.": "from_object"},
    ),
    "loom": Format("single_cell.formats.loom", (".loom",), inside=("hdf5",)),
    "10x-hdf5": Format("single_cell.formats.tenx", inside=("hdf5",)),
    "matrix-market": Format(
        "single_cell.formats.tenx", (".mtx", ".mtx.gz"), folder_files=("matrix.mtx", "matrix.mtx.gz")
    ),
    "npz": Format("io.sparse.npz", (".npz",)),
    "parquet": Format("io.tables.parquet", (".parquet", ".pq"), (b"PAR1",)),
    "text": Format("io.tables.text", (".csv", ".tsv", ".txt", ".tab", ".csv.gz", ".tsv.gz", ".txt.gz", ".tab.gz")),
    "gct": Format("io.tables.gct", (".gct", ".gct.gz")),
    "bed": Format("genetics.formats.bed", (".bed", ".bim", ".fam"), hint="For PLINK genotypes, give the .bed file"),
    "pgen": Format("genetics.formats.pgen", (".pgen", ".pvar", ".psam", ".pvar.zst")),
    "vcf": Format("genetics.formats.vcf", (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf")),
    "dask": Format("io.dask_array", classes={"dask.array.": "from_object"}),
    "scipy": Format("io.sparse.scipy", classes={"scipy.sparse.": "from_object"}),
    "pandas": Format("io.tables.frames", classes={"pandas.": "from_pandas", "dask.dataframe.": "from_dask"}),
    "xarray": Format("io.grids.xarray", classes={"xarray.": "from_object"}),
    "arrow": Format("io.tables.arrow_frames"),  # Any other data frame. These are known by their methods.
}

# Tables that describe samples, by file ending. Each entry yields a file's columns as `Labels`, a block of rows at a
# time. Any other ending is read as a text table.
LABEL_TABLES = {
    ".parquet": "io.tables.parquet:label_batches",
    ".pq": "io.tables.parquet:label_batches",
    ".h5ad": "single_cell.formats.anndata:label_batches",
}

# The function behind the options `genotypes` and `missing_code` of `bigpca.open`.
AS_GENOTYPES = "genetics.formats.allele_counts:as_genotypes"

# What each kind of data adds to fits, transforms and joins, by the name in a source's `traits.field`.
FIELDS = {
    "genotypes": "genetics.field:GENOTYPES",
    "cells": "single_cell.field:CELLS",
}

# The preprocessing steps that a model stores and repeats, by the name that is stored.
STEPS = {
    "normalize_total": "single_cell.steps:NormalizeTotal",
    "log1p": "single_cell.steps:Log1p",
    "select": "single_cell.steps:Select",
}


def load(entry: str) -> Any:
    """Import and return the object that a registry entry names."""
    module, _, attribute = entry.partition(":")
    return getattr(importlib.import_module(f"bigpca.{module}"), attribute)
