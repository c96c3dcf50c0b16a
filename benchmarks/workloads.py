"""Write the synthetic benchmark inputs. Needs numpy, scipy, numba, zarr and h5py.

    workloads.py NAME OUT_DIR [--seed S] [--rows N] [--cols D]

Every input is a pure function of its name, seed and shape. Change the seed and the shape to get
an input that nothing was tuned to.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numba
import numpy as np
from scipy.special import expit, logit

SHAPES = {
    "geno-cohort": (2_504, 400_000),  # .bed, 250 MB
    "geno-biobank": (20_000, 100_000),  # .bed, 500 MB
    "tall": (4_000_000, 256),  # float32 .npy, .h5 and .zarr, 4.1 GB each
    "embed": (1_000_000, 768),  # float32, 3.1 GB each
    "square": (40_000, 20_000),  # float32, 3.2 GB each
    "cells": (200_000, 20_000),  # CSR .h5ad, about 5% filled, 1.6 GB
}


def dense_blocks(n: int, d: int, seed: int) -> Iterator[np.ndarray]:
    """Rows with power-law variances over a noise floor, non-zero means and a drift along the file."""
    rng = np.random.default_rng(seed)
    rank = min(d // 2, 200)
    basis = np.linalg.qr(rng.standard_normal((d, rank)))[0].T
    std = 30 * (1 + np.sqrt(d / n)) * np.arange(1, rank + 1) ** -0.6
    mixing = (std[:, None] * basis).astype(np.float32)
    mean = rng.uniform(-20, 20, d).astype(np.float32)
    step = max(1, 8_000_000 // d)
    for start in range(0, n, step):
        rows = min(step, n - start)
        factors = rng.standard_normal((rows, rank), dtype=np.float32)
        factors[:, 2] += 3 * start / n
        yield factors @ mixing + rng.standard_normal((rows, d), dtype=np.float32) + mean


def write_dense(stem: Path, n: int, d: int, seed: int) -> None:
    import h5py
    import zarr

    chunks = (min(n, max(1, 8_000_000 // d)), d)
    npy = np.lib.format.open_memmap(f"{stem}.npy", "w+", np.float32, (n, d))
    store = zarr.create_array(f"{stem}.zarr", shape=(n, d), chunks=chunks, dtype="f4", overwrite=True)
    with h5py.File(f"{stem}.h5", "w") as file:
        dataset = file.create_dataset("X", (n, d), "f4", chunks=chunks)
        start = 0
        for block in dense_blocks(n, d, seed):
            rows = slice(start, start + len(block))
            npy[rows] = store[rows] = dataset[rows] = block
            start = rows.stop
    npy.flush()


@numba.njit(nogil=True)
def draw_variants(freq, pop, draws, state, relink, missing):
    """Pack one .bed row per row of `freq`. A haplotype keeps its uniform draw between relinks: LD."""
    codes = np.array([3, 2, 0], np.uint8)
    out = np.zeros((len(freq), (len(pop) + 3) // 4), np.uint8)
    x = state[0]
    for v in range(len(freq)):
        for i in range(len(pop)):
            count = 0
            for h in range(2):
                x ^= x << np.uint64(13)
                x ^= x >> np.uint64(7)
                x ^= x << np.uint64(17)
                fresh = (x & np.uint64(0xFFFF)) < relink
                draws[i, h] = (x >> np.uint64(40)) / 16777216.0 if fresh else draws[i, h]
                count += draws[i, h] < freq[v, pop[i]]
            lost = ((x >> np.uint64(16)) & np.uint64(0xFFFF)) < missing
            out[v, i >> 2] |= (1 if lost else codes[count]) << (2 * (i & 3))
    state[0] = x
    return out


def write_genotypes(stem: Path, n: int, m: int, seed: int) -> None:
    """Sixteen populations on a binary tree, so 15 PCs are structure and the rest are noise."""
    rng = np.random.default_rng(seed)
    pop = np.sort(rng.choice(16, n, p=rng.dirichlet(np.full(16, 6.0))))
    draws, state = rng.random((n, 2)), rng.integers(1, 2**63, 1, dtype=np.uint64)
    with open(f"{stem}.bed", "wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for start in range(0, m, 4096):
            rows = min(4096, m - start)
            score = logit(rng.uniform(0.03, 0.6, (rows, 1)))
            for drift in (0.45, 0.25, 0.12, 0.07):
                score = np.repeat(score, 2, axis=1)
                score += drift * rng.standard_normal(score.shape)
            relink, missing = np.uint64(0.6 * 65536), np.uint64(0.005 * 65536)
            bed.write(draw_variants(expit(score), pop, draws, state, relink, missing).tobytes())
    Path(f"{stem}.fam").write_text("".join(f"P{p} S{i} 0 0 0 -9\n" for i, p in enumerate(pop)))
    Path(f"{stem}.bim").write_text("".join(f"{1 + 22 * v // m}\tv{v}\t0\t{1 + 500 * v}\tA\tG\n" for v in range(m)))


def write_cells(stem: Path, n: int, d: int, seed: int) -> None:
    """log1p counts of 40 cell types in AnnData's CSR layout."""
    import h5py
    from scipy.sparse import csr_array

    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(-4.2, 1.7, d) + rng.normal(0, 1, (40, d)) * (rng.random((40, d)) < 0.15))
    with h5py.File(f"{stem}.h5ad", "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for name, size in (("obs", n), ("var", d)):
            frame = file.create_group(name)
            frame.attrs.update({"encoding-type": "dataframe", "encoding-version": "0.2.0"})
            frame.attrs.update({"_index": "_index", "column-order": np.array([], "f8")})
            names = [f"{name}{i}" for i in range(size)]
            index = frame.create_dataset("_index", data=names, dtype=h5py.string_dtype())
            index.attrs.update({"encoding-type": "string-array", "encoding-version": "0.2.0"})
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (n, d)})
        data = group.create_dataset("data", (0,), "f4", maxshape=(None,), chunks=(1 << 18,))
        indices = group.create_dataset("indices", (0,), "i4", maxshape=(None,), chunks=(1 << 18,))
        indptr = [np.zeros(1, np.int64)]
        for start in range(0, n, 1000):
            rows = min(1000, n - start)
            depth = np.exp(rng.normal(0, 0.3, (rows, 1)))
            block = csr_array(rng.poisson(depth * rates[rng.integers(0, 40, rows)]))
            filled = len(data)
            for dataset, values in ((data, np.log1p(block.data)), (indices, block.indices)):
                dataset.resize((filled + block.nnz,))
                dataset[filled:] = values
            indptr.append(filled + block.indptr[1:].astype(np.int64))
        group["indptr"] = np.concatenate(indptr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SHAPES)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, help="samples")
    parser.add_argument("--cols", type=int, help="features or variants")
    args = parser.parse_args()
    rows, cols = SHAPES[args.name]
    args.out_dir.mkdir(parents=True, exist_ok=True)
    write = write_genotypes if args.name.startswith("geno") else write_cells if args.name == "cells" else write_dense
    write(args.out_dir / args.name, args.rows or rows, args.cols or cols, args.seed)


if __name__ == "__main__":
    main()
