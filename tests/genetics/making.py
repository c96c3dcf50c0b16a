"""Genotype files written without bigpca, and the values that a source holds."""

import shutil
import subprocess

import numpy as np
import pytest
import zarr

from bigpca.blocks.base import Workspace

HEADER = (
    "##fileformat=VCFv4.2\n##contig=<ID=1>\n"
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
    '##FORMAT=<ID=DS,Number=1,Type=Float,Description="Dosage">\n'
    "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"
)


def values(source):
    return np.array(source.read(source.whole, Workspace()).to_array())


def tool(name, *args):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    limits = ["--threads", "1", "--memory", "700"] if name == "plink2" else []
    result = subprocess.run([name, *map(str, args), *limits], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def write_records(path, records, field="GT"):
    """A VCF with a line for each (ALT, calls)."""
    lines = [HEADER + "\t".join(f"s{i}" for i in range(len(records[0][1])))]
    for j, (alt, calls) in enumerate(records):
        lines.append("\t".join(["1", str(1000 * j + 1), f"v{j}", "G", alt, ".", ".", ".", field, *calls]))
    path.write_text("\n".join(lines) + "\n")
    return path


def write_vcf(path, counts):
    calls = np.array(["0/0", "0|1", "1/1", "./."])[np.nan_to_num(counts, nan=3).astype(int)]
    return write_records(path, [("A", column) for column in calls.T])


def write_vcz(path, counts, zarr_format=3, chunks=(70, 23, 2)):
    n, m = counts.shape
    alleles = np.array([[0, 0], [1, 0], [1, 1], [-1, -1]], np.int8)[np.nan_to_num(counts, nan=3).astype(int).T]
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("call_genotype", data=alleles, chunks=chunks)
    group.create_array("variant_contig", data=np.zeros(m, np.int8))
    group.create_array("variant_position", data=np.arange(m) * 1000 + 1)
    texts = {
        "sample_id": [f"s{i}" for i in range(n)],
        "contig_id": ["1"],
        "variant_id": [f"v{j}" for j in range(m)],
        "variant_allele": [["G", "A"]] * m,
    }
    for name, text in texts.items():
        group.create_array(name, shape=np.shape(text), dtype=str)[:] = np.array(text, object)
    return path
