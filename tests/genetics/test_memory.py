import re

import numpy as np
import pytest

import bigpca
from bigpca.engine.planner.layouts import MemoryNeed
from bigpca.engine.runtime import Resources
from bigpca.errors import TooLittleMemory
from bigpca.genetics.formats.bed import packed_storage
from bigpca.genetics.sweeps import largest_band
from tests.samples import genotypes, write_bed


def named_budget(run, memory):
    with pytest.raises(TooLittleMemory) as refusal:
        run(memory)
    return re.search(r"(?:minimum is|at least) ([\d.]+ [kMG]B)", str(refusal.value))[1]


@pytest.mark.parametrize(("n", "m"), [(40, 20_000), (1500, 700)])
def test_the_first_budget_named_holds_every_step(tmp_path, n, m):
    x = genotypes(n, m)
    x[1] = x[0]
    bed = write_bed(tmp_path / "g.bed", x)

    def ancestry(memory):
        return bigpca.ancestry(bed, 3, memory=memory, out=tmp_path / "o")

    def project(memory):
        return bigpca.project(tmp_path / "o", bed, memory=memory)

    for run in (ancestry, project):
        assert run(named_budget(run, "1MB")).scores.shape == (n, 3)


def test_labels_over_the_budget_are_not_called_a_damaged_line(tmp_path):
    (tmp_path / "g.fam").write_text("f a 0 0 0 0\nf b 0 0 0 0\n")
    (tmp_path / "g.bim").write_text("".join(f"1 rs{j} 0 {j} A G\n" for j in range(150_000)))
    (tmp_path / "g.bed").write_bytes(b"\x6c\x1b\x01" + bytes(150_000))
    with pytest.raises(TooLittleMemory, match="labels"):
        bigpca.PCA(1, memory="5MB").fit(tmp_path / "g.bed")


def test_threads_that_do_not_fit_are_given_up_rather_than_the_band_of_samples():
    def need(band):
        return MemoryNeed(np.dtype("f4"), thread=10e6 + 100 * band)

    band, layout = largest_band(packed_storage(80_000, 12_000), 80_000, need, Resources(80_000_000, 16), "the test")
    assert band >= 20_000 and layout.threads < 16
