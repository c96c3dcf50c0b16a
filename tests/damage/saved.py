"""Trials of damaged models, checkpoints and memory sizes."""

import contextlib
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import bigpca
import bigpca.single_cell
from bigpca.engine.checkpoint.keys import digest
from bigpca.engine.checkpoint.store import Checkpoints
from bigpca.engine.inputs import Inputs
from bigpca.resources import parse_size
from tests.damage import harm
from tests.io.sparse.matrices import counts
from tests.samples import genotypes, matrix, write_bed

FIXTURES = Path(__file__).parents[1] / "fixtures"


def spoilt(random, data):
    """The damaged file, and whether its checksums were made to agree with the damage."""
    way = random.integers(3)
    if way == 2:
        return harm.with_header(data, lambda header: harm.of_json(random, header)), True
    return (harm.of_bytes, harm.of_members)[way](random, data), bool(way)


def fitted():
    """Each kind of model, data for it, and what it can do besides `transform`."""
    calls, x, cells = genotypes(20, 30), matrix(40, 12), sp.csr_array(counts(40, 30, level=0))
    swapped = write_bed(Path("new.bed"), 2 - calls, allele_1=["G"] * 30, allele_2=["A"] * 30)
    prepared = bigpca.single_cell.prepare(cells, normalize_total=1e4, log1p=True, top_genes=10)
    yield bigpca.PCA(2).fit(write_bed(Path("g.bed"), calls)), swapped, bigpca.project
    yield bigpca.PCA(2, scale="std", whiten=True).partial_fit(x), x, bigpca.PCA.partial_fit
    yield bigpca.PCA(2).fit(x.reshape(40, 3, 4)), x, lambda pca, x: pca.inverse_transform(pca.transform(x))
    yield bigpca.PCA(2).fit(prepared), cells, bigpca.PCA.score
    yield bigpca.KernelPCA(2, kernel="rbf").fit(x), x, lambda pca, x: pca.get_feature_names_out()
    yield bigpca.RobustPCA(2).fit(x), x, lambda pca, x: pca.outliers_


def model():
    sound = []
    for pca, data, use in fitted():
        pca.save("sound.npz")
        sound.append((Path("sound.npz").read_bytes(), digest(bigpca.load("sound.npz").model_.extras), pca, data, use))

    def trial(random):
        raw, extras, pca, data, use = harm.pick(random, sound)
        raw, well_formed = spoilt(random, raw)
        Path("damaged.npz").write_bytes(raw)
        loaded = bigpca.load("damaged.npz")
        scores = np.asarray(loaded.transform(data))
        assert scores.shape[1] == 2 and np.isfinite(scores).all()
        assert np.isfinite([loaded.explained_variance_ratio_, loaded.model_.singular_values]).all()
        assert loaded.model_.extras.keys() == pca.model_.extras.keys() and loaded.choose_k() and loaded._html_repr()
        if not well_formed:
            np.testing.assert_array_equal(scores, pca.transform(data))
            assert digest(loaded.model_.extras) == extras
        with contextlib.suppress(bigpca.ConvergenceError):  # A header may say that the covariance has few digits.
            use(loaded.set_params(**pca.get_params()), data)  # A fit checks its parameters itself.

    return trial


def checkpoint():
    (original,) = (FIXTURES / "checkpoint-3" / "finished").iterdir()
    (file := Path(original.name)).write_bytes(raw := original.read_bytes())
    sound = digest(Checkpoints(Path(), Inputs(), 1, print).load(file.stem))

    def trial(random):
        file.write_bytes(spoilt(random, raw)[0])
        said = []
        if (loaded := Checkpoints(Path(), Inputs(), 1, said.append).load(file.stem)) is None:
            raise bigpca.InputError(*said)
        assert sound and digest(loaded) == sound

    return trial


def size():
    units = {"": 1, "b": 1}
    for power, prefix in enumerate("kmgtp", 1):
        units |= {prefix + i + b: (1024 if i else 1000) ** power for i in ("", "i") for b in ("", "b")}

    def trial(random):
        text = harm.of_text(random, harm.pick(random, [b"512MB", b"1.5 GiB", b"4g", b"770000"])).decode(
            errors="replace"
        )
        found = parse_size(text)
        number, unit = re.fullmatch(r"\s*([\d.]+)\s*(\w*)\s*", text.lower()).groups()
        assert 1 <= found < 2**63 and abs(found - Fraction(number) * units[unit]) <= 1 + found * 1e-15

    return trial
