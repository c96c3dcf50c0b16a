"""Trials of damaged matrices. What is not refused must be what a plain, strict reader finds in the same bytes."""

import gzip
import io
import re
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

import bigpca
from bigpca.blocks.base import Workspace
from tests.damage import harm
from tests.engine.stores import SOLVERS
from tests.io.sparse.matrices import counts, dense
from tests.oracle import assert_matches_svd
from tests.samples import genotypes, write_bed

X = counts(14, 9, level=-0.5)


def check(random, source, expected, **preprocessing):
    """`source` holds the matrix that `expected` returns, and its blocks go through the kernels of a fit."""
    if max(source.shape) > 1000:  # It is nearly empty, so only the memory that opening took is of interest.
        return
    found = dense(source.read(source.whole, Workspace()).to_array()).astype(float)
    np.testing.assert_allclose(found, x := expected(), rtol=1e-6)
    if random.random() < 0.5:
        tame = np.nanmax(np.abs(x)) < 1000
        pca = bigpca.PCA(2, svd_solver=harm.pick(random, SOLVERS), tol=1e-4 if tame else 0, n_jobs=1).fit(source)
        pca.transform(source, out="scores.npy")
        if tame and source.dtype.itemsize > 2:
            assert_matches_svd(pca, x, **preprocessing)


def summed(shape, rows, columns, data):
    assert len(rows) == len(columns) == len(data) and all(np.asarray(a).dtype.kind in "iu" for a in (rows, columns))
    x = np.zeros(shape)
    for row, column, value in zip(rows, columns, data, strict=True):
        assert min(row, column) >= 0
        x[row, column] += value
    return x


def decompressed(form, shape, data, indices, indptr):
    assert indptr.dtype.kind in "iu" and indptr[0] == 0 and len(indptr) == shape[form == "csc"] + 1
    lines = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr.astype(np.int64)))
    return summed(shape, *(lines, indices)[:: 1 if form == "csr" else -1], data)


def npy():
    sound = [harm.as_npy(x) for x in (X, np.asfortranarray(X, ">f8"), X.reshape(14, 3, 3).astype("i2"))]

    def strict():
        with open("damaged.npy", "rb") as file:
            x = np.load(file)
            assert set(file.read()) <= set(b"\0 \r\n")  # Padding.
        return x.reshape(len(x), -1).astype(float)

    def trial(random):
        change = harm.pick(random, [harm.of_bytes, harm.of_npy_header])
        Path("damaged.npy").write_bytes(change(random, harm.pick(random, sound)))
        check(random, bigpca.open("damaged.npy"), strict)

    return trial


def npz():
    sound = [harm.as_zip({"x.npy": harm.as_npy(X)})]
    for form in ("csr", "csc", "coo"):
        for compressed in (True, False):
            sp.save_npz(buffer := io.BytesIO(), sp.csr_array(X).asformat(form), compressed)
            sound.append(buffer.getvalue())

    def strict():
        with np.load("damaged.npz") as file:
            if "x" in file:
                return file["x"].reshape(len(file["x"]), -1)
            form, shape = file["format"].astype(str).item(), file["shape"].tolist()
            if form == "coo":
                return summed(shape, file["row"], file["col"], file["data"])
            return decompressed(form, shape, file["data"], file["indices"], file["indptr"])

    def trial(random):
        change = harm.pick(random, [harm.of_bytes, harm.of_members])
        Path("damaged.npz").write_bytes(change(random, harm.pick(random, sound)))
        check(random, bigpca.open("damaged.npz"), strict if change is harm.of_members else lambda: X)

    return trial


def sparse():
    """SciPy checks a matrix when it is made, and not when its arrays are changed afterwards."""

    def trial(random):
        x, form = harm.pick(random, [X, np.tile(X[:, :3], (3, 1))]), harm.pick(random, ["csr", "csc"])
        matrix, name = sp.csr_array(x).asformat(form), harm.pick(random, ["data", "indices", "indices", "indptr"])
        setattr(matrix, name, harm.of_array(random, getattr(matrix, name)))

        def strict():
            used = int(matrix.indptr[-1])  # SciPy allows spare room after the entries.
            return decompressed(form, x.shape, matrix.data[:used], matrix.indices[:used], matrix.indptr)

        check(random, bigpca.open(matrix), strict)

    return trial


def matrix_market():
    sound, square = [], X[:9] + X[:9].T
    for x, field, symmetry in [
        (X / 8, "real", "general"),
        (X.astype(int), "integer", "general"),
        (X, "pattern", "general"),
        (square, "real", "symmetric"),
        (np.tril(square, -1) - np.triu(square, 1), "real", "skew-symmetric"),
    ]:
        scipy.io.mmwrite(buffer := io.BytesIO(), sp.coo_array(x), field=field, symmetry=symmetry)
        sound.append(buffer.getvalue())

    def parsed(text):
        banner, *lines = text.split(b"\n")
        *_, field, symmetry = banner.lower().split()
        (*shape, count), *entries = (line.split() for line in lines if line.strip() and not line.startswith(b"%"))
        assert len(entries) == int(count) and {len(entry) for entry in entries} <= {2 + (field != b"pattern")}
        rows, columns = (np.array([int(entry[at]) - 1 for entry in entries], int) for at in (0, 1))
        x = summed(tuple(map(int, shape)), rows, columns, [float([*entry, 1][2]) for entry in entries])
        sign = {b"general": 0, b"symmetric": 1, b"skew-symmetric": -1}[symmetry]
        return x + sign * (np.tril(x, -1) + np.triu(x, 1)).T if sign else x

    def trial(random):
        text = harm.pick(random, sound)
        if random.random() < 0.2:
            (path := Path("damaged.mtx.gz")).write_bytes(harm.of_bytes(random, gzip.compress(text, mtime=0)))
        else:
            (path := Path("damaged.mtx")).write_bytes(text := harm.of_text(random, text))
        check(random, bigpca.open(path), lambda: parsed(text))

    return trial


def plink():
    write_bed(Path("damaged.bed"), genotypes(10, 40), fid=[f"f{i}" for i in range(10)])
    sound = {path: path.read_bytes() for path in sorted(Path().glob("damaged.[bf]??"))}

    def rows(name):
        text = re.sub(r"\A(\s*#.*\n)+", "", Path(name).read_text("utf-8-sig"))
        return [line.split() for line in text.split("\n") if line.strip()]

    def trial(random):
        victim = harm.pick(random, list(sound))
        for path, data in sound.items():
            change = harm.of_bytes if path.suffix == ".bed" else harm.of_text
            path.write_bytes(change(random, data) if path == victim else data)
        source, samples, variants = bigpca.open("damaged.bed"), rows("damaged.fam"), rows("damaged.bim")
        kept = [float(row[3].strip('"')) >= 0 for row in variants]
        names = [row[1] for row in samples] + [row[1] for row, keep in zip(variants, kept, strict=True) if keep]
        for found, name in zip([*source.samples.names, *source.features.names], names, strict=True):
            assert found == name or '"' in name
        codes = np.fromfile("damaged.bed", np.uint8, offset=3).reshape(len(variants), -1, 1) >> np.arange(0, 8, 2) & 3
        x = np.array([2, np.nan, 1, 0])[codes.reshape(len(variants), -1)[kept, : len(samples)].T]
        if {row[0] for row in variants} == {"1"}:  # A fit leaves some other chromosomes out.
            check(random, source, lambda: x, scale="binomial", missing="mean")

    return trial
