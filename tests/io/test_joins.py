import itertools

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import bigpca
from bigpca.blocks.base import Workspace
from bigpca.io import source as subset
from bigpca.io.labels import Labels
from bigpca.io.metadata import spans
from tests.conftest import EXAMPLES
from tests.io.tables.reading import assert_any_tile_is_right, command, values
from tests.memory import traced_peak
from tests.oracle import assert_matches_svd
from tests.samples import genotypes, matrix, write_bed


def named(x, samples=None, features=None):
    labels = [None if names is None else Labels.named(names) for names in (samples, features)]
    return bigpca.open(x).with_metadata(*labels)


def of_kind(kind, x, folder):
    folder.mkdir(exist_ok=True)
    if kind in ("npy", "fortran", "float32"):
        np.save(folder / "x.npy", np.asarray(x, "f4" if kind == "float32" else None, "F" if kind == "fortran" else "C"))
        return bigpca.open(folder / "x.npy")
    if kind == "zarr":
        zarr.create_array(folder / "x.zarr", data=x, chunks=(16, 9))
        return bigpca.open(folder / "x.zarr")
    if kind == "bed":
        return bigpca.open(write_bed(folder / "x.bed", x))
    makers = {
        "memory": np.array,
        "csr": scipy.sparse.csr_array,
        "csr32": lambda x: scipy.sparse.csr_array(x.astype("f4")),
        "csc": scipy.sparse.csc_array,
        "dask": lambda x: da.from_array(x, (16, 9)),
    }
    return bigpca.open(makers[kind](x))


COUNTS = genotypes(61, 43, missing=0).astype(float)


@pytest.mark.parametrize("kind", ["memory", "npy", "fortran", "zarr", "bed", "csr", "csc", "dask"])
def test_subsets_equal_numpy_indexing(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(subset, "_PIECE_BYTES", 100 if kind == "bed" else 1500)
    source, random = of_kind(kind, COUNTS, tmp_path), np.random.default_rng(1)
    for rows, columns in [
        (random.random(61) < 0.4, slice(None)),
        (slice(5, 50), random.permutation(43)[:20]),
        ([60, 3, 3, -2, 17], slice(None, None, -3)),
    ]:
        assert_any_tile_is_right(source.select(rows, columns), COUNTS[rows][:, columns])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kinds", ["npy zarr float32", "csr csr32 csr", "csc csr csc", "csr npy csc", "dask npy dask"])
def test_joins_equal_numpy_concatenation(kinds, axis, tmp_path):
    pieces = np.split(COUNTS, [2, 25], axis)
    parts = [of_kind(kind, x, tmp_path / str(i)) for i, (kind, x) in enumerate(zip(kinds.split(), pieces, strict=True))]
    source = bigpca.open(parts)
    assert_any_tile_is_right(source, COUNTS)
    assert source.storage.kind == ("dense" if "npy" in kinds else "sparse")
    assert_matches_svd(bigpca.PCA(3).fit(source), COUNTS)


@pytest.mark.parametrize("chunks", [None, (3000, 100)])
@pytest.mark.parametrize("choice", [{"samples": slice(0, None, 50)}, {"features": slice(0, None, 50)}])
def test_a_thin_subset_is_read_within_the_memory_that_it_declares(choice, chunks, tmp_path):
    x, path = np.ones((3000, 5000), np.float32), tmp_path / ("x.zarr" if chunks else "x.npy")
    zarr.create_array(path, data=x * 2, chunks=chunks) if chunks else np.save(path, x)
    source = bigpca.open(path, **choice)
    peak = traced_peak(lambda: source.read(source.whole, Workspace()))
    assert peak <= source.storage.nbytes * source.storage.copies + source.storage.scratch < x.nbytes / 3


def test_subsets_by_name_keep_labels_and_list_absent_names():
    source = named(COUNTS[:3, :2], "abc", "xy")
    chosen = bigpca.open(source, samples=["c", "a"], features="y")
    assert chosen.samples.names.tolist() == ["c", "a"]
    np.testing.assert_array_equal(values(chosen), COUNTS[[2, 0], 1:2])
    with pytest.raises(bigpca.InputError, match=r"lacks 2 .*'p', 'q'"):
        source.select(features=["x", "p", "q"])


def test_globs_and_shell_expansions_join_in_natural_order(tmp_path, client):
    x = matrix(240, 8)
    paths = [tmp_path / f"part-{i}.npy" for i in range(12)]
    for path, rows in zip(paths, np.split(x, 12), strict=True):
        np.save(path, rows)
    source = bigpca.open(tmp_path / "part-*.npy")
    np.testing.assert_array_equal(values(source), x)
    assert all(s.start // 20 == (s.stop - 1) // 20 for s in spans(source.cuts(0, 15)))
    np.testing.assert_array_equal(values(bigpca.open(paths[::-1]))[:20], x[-20:])
    np.testing.assert_array_equal(values(bigpca.open(paths[:2], join="columns", transpose=True))[8:], x[20:40].T)
    pca = bigpca.PCA(2, client=client).fit(paths)
    assert_matches_svd(pca, x)
    command("fit", *sorted(map(str, paths)), "-k", 2, "-o", tmp_path / "out", "--scores", "s.npy")
    np.testing.assert_allclose(np.load(tmp_path / "out" / "s.npy"), pca.transform(x), atol=1e-9)
    with pytest.raises(bigpca.InputError, match="would overwrite the input"):
        pca.transform(source, out=paths[7])


def test_a_url_pattern_is_expanded(tmp_path):
    import fsspec

    for number, rows in ((10, COUNTS[30:]), (9, COUNTS[:30])):
        with fsspec.open(f"memory://{tmp_path.name}/{number}.npy", "wb") as file:
            np.save(file, rows)
    np.testing.assert_array_equal(values(bigpca.open(f"memory://{tmp_path.name}/*.npy")), COUNTS)


def test_chromosomes_join_along_variants_with_samples_matched_by_name(tmp_path):
    counts, order = genotypes(30, 40), np.random.default_rng(0).permutation(30)
    write_bed(tmp_path / "chr2.bed", counts[:, :20].copy())
    write_bed(tmp_path / "chr10.bed", counts[order, 20:], iid=[f"s{i}" for i in order], chromosome=["10"] * 20)
    source = bigpca.open(tmp_path / "chr*")
    assert source.storage.kind == "packed" and len(source.traits.files) == 6
    assert source.features["CHROM"].tolist() == ["1"] * 20 + ["10"] * 20
    assert_any_tile_is_right(source, counts)


def test_cohorts_join_along_samples_only_if_their_alleles_agree(tmp_path):
    counts, others = genotypes(30, 40), [f"t{i}" for i in range(17)]
    paths = [write_bed(tmp_path / "a.bed", counts[:13]), write_bed(tmp_path / "b.bed", counts[13:], iid=others)]
    assert_any_tile_is_right(bigpca.open(paths), counts)
    write_bed(paths[1], counts[13:], iid=others, allele_1=["G"] * 40, allele_2=["A"] * 40)
    for join, cause in ((None, "b.bed lacks the samples 's0'"), ("rows", "variant 0 has REF")):
        with pytest.raises(bigpca.InputError, match=cause):
            bigpca.open(paths, join=join)


def test_names_decide_the_axis_and_the_order():
    x = COUNTS[:4, :4]
    np.testing.assert_array_equal(
        values(bigpca.open([named(x[:2], None, "abcd"), named(x[2:, ::-1], None, "dcba")])), x
    )
    wide = bigpca.open([named(x[:, :2], "pqrs", "ab"), named(x[::-1, 2:], "srqp", "cd")])
    np.testing.assert_array_equal(values(wide), x)
    assert wide.features.names.tolist() == list("abcd")


def test_mismatches_are_named(tmp_path):
    np.save(tmp_path / "a.npy", COUNTS)
    np.save(tmp_path / "b.npy", COUNTS[1:, 1:])
    for data, cause in [
        (tmp_path / "*.npy", "a.npy and b.npy: they have 43 and 42 features"),
        (tmp_path / "*.csv", "No file matches"),
        ([tmp_path / "a.npy"] * 2, "given twice"),
        ([named(COUNTS[:, :2], None, "ab"), named(COUNTS[:, :2], None, "ac")], "input 2 lacks the features 'b'"),
        ([named(np.ones((2, 3, 4))), named(np.ones((2, 4, 3)))], r"shapes \(3, 4\) and \(4, 3\)"),
    ]:
        with pytest.raises(bigpca.InputError, match=cause):
            bigpca.open(data)


@pytest.mark.parametrize("seed", range(4 * EXAMPLES))
def test_tables_join_as_pandas_does_or_are_refused(seed):
    random = np.random.default_rng(seed)
    for axis, with_ids, fault in itertools.product((0, 1), (True, False), (None, "renamed", "short")):
        whole = pd.DataFrame(random.normal(size=(24, 18))).add_prefix("c")
        whole = whole.set_axis([f"s{i}" for i in range(24)]) if with_ids else whole
        pieces = np.split(np.arange(whole.shape[axis]), random.choice([2, 3]))
        parts = [whole.take(piece, axis) for piece in pieces]
        if axis == 0 or with_ids:
            parts[1] = parts[1].sample(frac=1, axis=1 - axis, random_state=seed)
        if not with_ids:
            parts = [part.reset_index(drop=True) for part in parts]
        odd = random.integers(len(parts))
        if fault == "short":
            parts[odd] = parts[odd].drop(parts[odd].axes[1 - axis][-1], axis=1 - axis)
        elif fault:
            parts[odd] = parts[odd].rename(lambda name: f"new {name}", axis=1 - axis)
        if fault or (axis == 1 and not with_ids):
            with pytest.raises(bigpca.InputError, match="--join"):
                bigpca.open(parts)
        if not fault:
            source = bigpca.open(parts, join=None if axis == 0 or with_ids else "columns")
            np.testing.assert_array_equal(values(source), pd.concat(parts, axis=axis))


@pytest.mark.parametrize("widths", [(50, 50, 49), (49, 50, 50), (50, 51), (50, 47), (3, 4), (20, 20, 5)])
def test_shards_of_like_widths_are_not_put_side_by_side_unasked(widths):
    parts = [named(np.ones((7, width))) for width in widths]
    with pytest.raises(bigpca.InputError, match="join='columns'"):
        bigpca.open(parts)
    assert bigpca.open(parts, join="columns").shape == (7, sum(widths))


def test_files_of_one_sample_each_are_not_stacked_unasked():
    parts = [named(COUNTS[:3, [j]], "abc", ["count"]) for j in range(2)]
    with pytest.raises(bigpca.InputError, match=r"same row names.*--join columns"):
        bigpca.open(parts)
    np.testing.assert_array_equal(values(bigpca.open(parts, join="columns", transpose=True)), COUNTS[:3, :2].T)
    assert bigpca.open([named(COUNTS[:3, :2], "abc", "xy")] * 2).shape == (6, 2)


def test_running_numbers_do_not_prove_that_shards_hold_the_same_samples():
    numbers = Labels.named("012", "id")
    shards = [named(COUNTS[:3, :2], None, columns).with_metadata(numbers) for columns in ("ab", "ab", "xy")]
    assert bigpca.open(shards[:2]).shape == (6, 2)
    with pytest.raises(bigpca.InputError, match="column names differ"):
        bigpca.open(shards[1:])


LEFT, RIGHT = (pd.DataFrame(part).add_prefix(name) for name, part in (("a", COUNTS[:8, :3]), ("b", COUNTS[:8, 3:6])))
VISITS = pd.DataFrame({"patient": np.repeat(list("pqrs"), 2), "visit": ["pre", "post"] * 4})


def as_files(frames, folder, **options):
    for number, frame in enumerate(frames):
        frame.to_csv(folder / f"{number}.csv", **options)
    return folder / "*.csv"


@pytest.mark.parametrize("order", [np.arange(8), np.arange(8) ^ 1, np.arange(8)[::-1]])
def test_rows_with_two_keys_are_paired_by_both(order, tmp_path):
    frames = [VISITS.join(LEFT), VISITS.join(RIGHT).iloc[order]]
    indexed = [frame.set_index(["patient", "visit"]) for frame in frames]
    for data in (frames, indexed, as_files(frames, tmp_path, index=False)):
        np.testing.assert_array_equal(values(bigpca.open(data)), COUNTS[:8, :6])


def test_rows_that_their_labels_do_not_pair_are_refused(tmp_path):
    left, right = VISITS.join(LEFT), VISITS.join(RIGHT)
    with pytest.raises(bigpca.InputError, match="'patient', 'visit' do not pair"):
        bigpca.open([left, right.replace("post", "late")])
    with pytest.raises(bigpca.InputError, match="in one order by number"):
        bigpca.open(as_files([left, right[::-1].reset_index(drop=True)], tmp_path), join="columns")


def test_a_sorted_frame_is_not_paired_by_position_with_one_that_has_the_default_index():
    shuffled = RIGHT.iloc[np.arange(8) ^ 1]
    for frames in ([LEFT, shuffled], [shuffled, LEFT]):
        with pytest.raises(bigpca.InputError, match="sort_index"):
            bigpca.open(frames, join="columns")
    np.testing.assert_array_equal(values(bigpca.open([LEFT, shuffled.sort_index()], join="columns")), COUNTS[:8, :6])


def test_identifiers_from_1_to_n_prove_the_same_samples(tmp_path):
    frames = [frame.set_axis(pd.RangeIndex(1, 9, name="patient_id")) for frame in (LEFT, RIGHT)]
    np.testing.assert_array_equal(values(bigpca.open(as_files(frames, tmp_path))), COUNTS[:8, :6])
