"""What the ancestry workflow finds, and the folder that holds it."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.engine.output.write import input_paths
from bigpca.genetics.formats import eigenvec as tables
from bigpca.genetics.formats.eigenvec import EIGENVAL, EIGENVEC
from bigpca.genetics.kinship import Kinship
from bigpca.genetics.outliers import Region
from bigpca.genetics.weights import FREQUENCIES, WEIGHTS, has_alleles, write_weights
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.folder import results_folder, write_fit
from bigpca.model.model import Model

# The statuses of the samples that pass the filters, and so have a row of scores.
SCORED = ("related", "excess_het", "outlier", "fitted", "no_calls")
_TABLES = ("covariates.tsv", "kinship.tsv", "samples.tsv", "variants.tsv", "regions.tsv")


def ancestry_folder(folder: str | os.PathLike[str], source: Source) -> AbstractContextManager[Path]:
    names = [EIGENVEC, EIGENVAL, WEIGHTS, FREQUENCIES, *_TABLES]
    return results_folder(Path(folder).expanduser(), names, input_paths(source))


@dataclass(frozen=True, eq=False)
class Ancestry:
    """Ancestry components of every sample that passed the filters, fitted or projected, in the input's order.

    Attributes
    ----------
    model
        The fit on the unrelated samples. It holds no sample's ID, calls or scores. `bigpca.project` takes it.
    samples, eigenvec, eigenval
        The rows of pca.eigenvec, as FID and IID and a (samples, k) array, and pca.eigenval.
    scores
        `eigenvec` on the scale of `PCA.transform`.
    outliers
        A mask of `samples`.
    kinship
        The related pairs, as indices into `samples`.
    regions
        The long-range LD that was removed.
    sample_status
        For each sample of `source`: "fitted"; "related", "excess_het" or "outlier" if it is projected; "no_calls" if
        its scores are NaN; or the filter that dropped it.
    variant_status
        For each variant of `source`: "used", "ld", "long_range_ld", or the filter that left it out.
    """

    model: Model
    scores: np.ndarray
    outliers: np.ndarray
    kinship: Kinship
    regions: tuple[Region, ...]
    source: Source
    sample_status: np.ndarray
    variant_status: np.ndarray

    @cached_property
    def samples(self) -> Labels:
        return Labels(self._ids, "IID").take(self._passed)

    @cached_property
    def eigenvec(self) -> np.ndarray:
        return tables.unit_scores(self.scores, self.model)

    @property
    def eigenval(self) -> np.ndarray:
        return tables.eigenvalues(self.model)

    @property
    def notes(self) -> tuple[str, ...]:
        """What each step did, in sentences."""
        return self.model.notes

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the files that `bigpca ancestry` writes, all or none."""
        with ancestry_folder(folder, self.source) as stage:
            self.write(stage)

    def write(self, stage: Path, **facts: Any) -> None:
        """Write into a folder from `ancestry_folder`. `facts` go into the summary."""
        tables.write_eigenvec(stage / EIGENVEC, self.samples, self.eigenvec)
        tables.write_eigenval(stage / EIGENVAL, self.model)
        contents = self._covariates, self._pairs, self._samples, self._variants, self._regions
        for name, columns in zip(_TABLES, contents, strict=True):
            tables.write_table(stage / name, columns())
        if has_alleles(self.model):
            write_weights(stage, self.model)
        write_fit(stage, self.model, scores=EIGENVEC, **facts)

    @property
    def _ids(self) -> dict[str, np.ndarray]:
        return tables.sample_ids(self.source.samples, self.source.shape[0])

    @property
    def _passed(self) -> np.ndarray:
        return np.any([self.sample_status == status for status in SCORED], axis=0)

    def _covariates(self) -> dict[str, np.ndarray]:
        return _with_families(self.samples.columns) | tables.by_component(self.eigenvec)

    def _pairs(self) -> dict[str, np.ndarray]:
        pairs, ids = self.kinship, _with_families(self.samples.columns)
        who = {f"{name}{n}": ids[name][index] for n, index in enumerate((pairs.first, pairs.second), 1) for name in ids}
        return who | {"NSNP": pairs.called, "HETHET": pairs.hethet, "IBS0": pairs.ibs0, "KINSHIP": pairs.kinship}

    def _samples(self) -> dict[str, np.ndarray]:
        flags = np.zeros(len(self.sample_status), np.int8)
        flags[self._passed] = self.outliers
        return _with_families(self._ids) | {"STATUS": self.sample_status, "OUTLIER": flags}

    def _variants(self) -> dict[str, np.ndarray]:
        named = self.source.features.columns or {"ID": np.arange(self.source.shape[1])}
        return named | {"STATUS": self.variant_status}

    def _regions(self) -> dict[str, np.ndarray]:
        return {f.name.upper(): np.array([getattr(region, f.name) for region in self.regions]) for f in fields(Region)}

    def __repr__(self) -> str:
        return "\n".join(
            [f"<ancestry: {len(self.scores):,} samples on {self.scores.shape[1]} components>", *self.notes]
        )


def _with_families(ids: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """PLINK takes a sample without a FID to have the FID 0."""
    return {"FID": np.zeros(len(ids["IID"]), np.int8)} | ids
