"""Write inputs in the form in which each field gets them: compressed, packed, mostly rare, or as text.

    field_workloads.py NAME OUT_DIR [--seed S] [--rows N] [--cols D]

Needs what workloads.py needs, and pyarrow, netCDF4, msprime and plink2.
"""

import argparse
import shutil
import subprocess
from pathlib import Path

import numpy as np
from workloads import dense_blocks, write_genotypes


def write_vcf(stem: Path, n: int, m: int, seed: int) -> None:
    """A bgzipped VCF of hard calls."""
    write_genotypes(stem, n, m, seed)
    command = ["plink2", "--bfile", stem, "--export", "vcf", "bgz", "id-paste=iid", "--out", stem]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def write_wgs(stem: Path, n: int, megabases: int, seed: int) -> None:
    """Sequenced genomes of eight growing populations, most of whose variants are rare: .trees, .bed and .pgen."""
    import msprime

    demography = msprime.Demography()
    names = [demography.add_population(name=f"p{i}", initial_size=2e5, growth_rate=0.02).name for i in range(8)]
    for generations in (200, 600, 1500):
        parents = [demography.add_population(initial_size=8e3).name for _ in names[::2]]
        for i, parent in enumerate(parents):
            demography.add_population_split(generations, derived=names[2 * i : 2 * i + 2], ancestral=parent)
        names = parents
    trees = msprime.sim_ancestry(
        {f"p{i}": n // 8 for i in range(8)},
        demography=demography,
        sequence_length=megabases * 1e6,
        recombination_rate=1e-8,
        random_seed=seed + 1,
    )
    trees = msprime.sim_mutations(trees, 1.25e-8, model="binary", random_seed=seed + 1)
    trees.dump(f"{stem}.trees")
    codes, n = np.array([3, 2, 0], np.uint8), trees.num_individuals
    with open(f"{stem}.bed", "wb") as bed, open(f"{stem}.bim", "w") as bim:
        bed.write(b"\x6c\x1b\x01")
        row = np.zeros(-(-n // 4) * 4, np.uint8)
        for variant in trees.variants(copy=False):
            row[:n] = codes[variant.genotypes[::2] + variant.genotypes[1::2]]
            bed.write((row[::4] | row[1::4] << 2 | row[2::4] << 4 | row[3::4] << 6).tobytes())
            bim.write(f"1\tv{variant.site.id}\t0\t{int(variant.site.position) + 1}\tA\tG\n")
    Path(f"{stem}.fam").write_text("".join(f"P{i * 8 // n} S{i} 0 0 0 -9\n" for i in range(n)))
    subprocess.run(["plink2", "--bfile", stem, "--make-pgen", "--out", stem], check=True, stdout=subprocess.DEVNULL)
    if shutil.which("grg"):  # The genotype graph that grapp reads.
        subprocess.run(["grg", "convert", "-b", f"{stem}.trees", f"{stem}.grg"], check=True)


def write_atlas(stem: Path, n: int, d: int, seed: int) -> None:
    """Raw counts of 40 cell types in 8 batches, as a gzipped .h5ad: the form in which atlases are published."""
    import anndata
    import pandas as pd
    from scipy import sparse

    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(-4.4, 1.8, d) + rng.normal(0, 1.3, (40, d)) * (rng.random((40, d)) < 0.1))
    effects, kinds, batches = (
        np.exp(rng.normal(0, 0.25, (8, d))),
        rng.integers(0, 40, n),
        np.sort(rng.integers(0, 8, n)),
    )
    blocks = []
    for start in range(0, n, 1000):
        rows = slice(start, start + 1000)
        expected = rates[kinds[rows]] * effects[batches[rows]]
        blocks.append(sparse.csr_matrix(rng.poisson(expected * rng.lognormal(0, 0.4, (len(expected), 1))), dtype="f4"))
    cells = (
        pd.DataFrame({"kind": kinds, "batch": batches}, [f"cell{i}" for i in range(n)]).astype(str).astype("category")
    )
    genes = pd.DataFrame(index=[f"gene{j}" for j in range(d)])
    anndata.AnnData(sparse.vstack(blocks), cells, genes).write_h5ad(f"{stem}.h5ad", compression="gzip")


def write_climate(stem: Path, days: int, latitudes: int, seed: int) -> None:
    """A daily global field with a red spectrum, packed to int16 and deflated a day a chunk, as reanalyses are."""
    import netCDF4

    rng, shape = np.random.default_rng(seed), (latitudes, 2 * (latitudes - 1))
    waves = np.hypot(*np.meshgrid(np.fft.fftfreq(shape[0]), np.fft.rfftfreq(shape[1]) * 1.3, indexing="ij"))
    amplitude = (1 + (waves * 60) ** 2) ** -0.9 * rng.lognormal(0, 0.3, waves.shape)
    latitude = np.linspace(90, -90, shape[0])
    with netCDF4.Dataset(f"{stem}.nc", "w") as file:
        axes = {"time": np.arange(days), "latitude": latitude, "longitude": np.arange(shape[1]) * 360 / shape[1]}
        for (name, values), unit in zip(
            axes.items(), ("days since 1980-01-01", "degrees_north", "degrees_east"), strict=True
        ):
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
            file[name].units = unit
        field = file.createVariable("t2m", "i2", tuple(axes), zlib=True, complevel=1, chunksizes=(1, *shape))
        field.setncatts({"scale_factor": 0.004, "add_offset": 275.0, "units": "K"})
        for day in range(days):
            weather = np.fft.irfft2(np.fft.rfft2(rng.standard_normal(shape)) * amplitude, shape) * 60
            season = 6 * np.sin(np.radians(latitude)) * np.cos(2 * np.pi * day / 365.25)
            field[day] = (255 + 40 * np.cos(np.radians(latitude)) + season)[:, None] + weather


def write_vectors(stem: Path, n: int, d: int, seed: int) -> None:
    """Embeddings as Parquet shards with an id and a list column."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    stem.mkdir(exist_ok=True)
    start, blocks = 0, dense_blocks(n, d, seed)
    for shard, group in enumerate(iter(lambda: [b for _, b in zip(range(6), blocks, strict=False)], [])):
        x = np.concatenate(group)
        lists = pa.ListArray.from_arrays(np.arange(0, x.size + 1, d, dtype="i4"), x.ravel())
        table = pa.table({"id": [f"doc{i}" for i in range(start, start + len(x))], "embedding": lists})
        pq.write_table(table, stem / f"part-{shard}.parquet", row_group_size=10_000)
        start += len(x)


WORKLOADS = {
    "vcf": (write_vcf, 2_504, 200_000),
    "wgs": (write_wgs, 16_000, 12),  # --cols is megabases
    "atlas": (write_atlas, 200_000, 30_000),
    "climate": (write_climate, 10_000, 181),  # --cols is latitudes
    "vectors": (write_vectors, 500_000, 1_024),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--cols", type=int)
    args = parser.parse_args()
    write, rows, cols = WORKLOADS[args.name]
    args.out_dir.mkdir(parents=True, exist_ok=True)
    write(args.out_dir / args.name, args.rows or rows, args.cols or cols, args.seed)


if __name__ == "__main__":
    main()
