"""The result of the ancestry workflow, and the folder of files that holds it."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np

from bigpca.genetics.formats import eigenvec as tables
from bigpca.genetics.formats.eigenvec import EIGENVAL, EIGENVEC
from bigpca.genetics.kinship import Kinship
from bigpca.genetics.pruning import Region
from bigpca.genetics.weights import FREQUENCIES, WEIGHTS, has_alleles, write_weights
from bigpca.io.labels import Labels
from bigpca.io.source import Source
from bigpca.model.folder import results_folder, write_fit
from bigpca.model.model import Model

# The statuses of the samples that pass the filters, and so have a row of scores.
_SCORED = ("related", "excess_het", "outlier", "fitted", "no_calls")

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Ancestry:
    """Ancestry components of every sample that passed the filters, fitted or projected, in the input's order.

    `bigpca.ancestry` returns it, and `bigpca.project` takes it.

    Attributes
    ----------
    model : Model
        The fit on the unrelated samples. It holds no sample's ID, calls or scores.
    samples : Labels
        The FID, if the input has it, and the IID of the samples that passed the filters.
    eigenvec : ndarray of shape (n_samples, n_components)
        Their scores as in pca.eigenvec, where each component has length 1 over the fitted samples.
    eigenval : ndarray of shape (n_components,)
        The eigenvalues of the genetic relationship matrix, as in pca.eigenval.
    scores : ndarray of shape (n_samples, n_components)
        `eigenvec` on the scale of `PCA.transform`.
    outliers : ndarray of bool
        A mask of the `samples` that are flagged as outliers.
    kinship : Kinship
        The related pairs, as indices into `samples`.
    regions : tuple of Region
        The regions of long-range LD that were removed.
    source : Source
        The genotypes before the filters.
    sample_status : ndarray of str
        For each sample of `source`: "fitted"; "related", "excess_het" or "outlier" if it is projected; "no_calls" if
        its scores are NaN; or the filter that dropped it.
    variant_status : ndarray of str
        For each variant of `source`: "used", "ld", "long_range_ld", or the filter that left it out.
    notes : tuple of str
        What each step did, in sentences.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> counts = np.random.default_rng(0).binomial(2, 0.4, (40, 200))
    >>> result = bigpca.ancestry(bigpca.open(counts, genotypes=True), 2, ld_r2=None, king_cutoff=None)
    >>> result.eigenvec.shape, result.eigenval.shape
    ((40, 2), (2,))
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
        return Labels(_input_ids(self), "IID").take(_scored(self))

    @cached_property
    def eigenvec(self) -> np.ndarray:
        return tables.unit_scores(self.scores, self.model)

    @property
    def eigenval(self) -> np.ndarray:
        return tables.eigenvalues(self.model)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.model.notes

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the files that `bigpca ancestry` writes, either all of them or none.

        Parameters
        ----------
        folder : path
            The folder for the results. It is made if it does not exist.

        Examples
        --------
        >>> import os
        >>> import numpy as np
        >>> import bigpca
        >>> counts = np.random.default_rng(0).binomial(2, 0.4, (40, 200))
        >>> result = bigpca.ancestry(bigpca.open(counts, genotypes=True), 2, ld_r2=None, king_cutoff=None)
        >>> result.save("results")
        >>> os.path.exists("results/covariates.tsv")
        True
        """
        with ancestry_folder(folder, self.source) as stage:
            self.write(stage)

    def write(self, stage: Path, **facts: object) -> None:
        """Write the files into a staging folder from `ancestry_folder`. `facts` go into the summary."""
        tables.write_eigenvec(stage / EIGENVEC, self.samples, self.eigenvec)
        tables.write_eigenval(stage / EIGENVAL, self.model)
        for name, columns_of in _TABLES.items():
            tables.write_table(stage / name, columns_of(self))
        if has_alleles(self.model):
            write_weights(stage, self.model)
        write_fit(stage, self.model, scores=EIGENVEC, **facts)

    def __repr__(self) -> str:
        count, k = self.scores.shape
        return "\n".join([f"<ancestry: {count:,} samples on {k} components>", *self.notes])


def ancestry_folder(folder: str | os.PathLike[str], source: Source) -> AbstractContextManager[Path]:
    """A context that gives a staging folder, whose files move into `folder` if the block ends without an error."""
    names = [EIGENVEC, EIGENVAL, WEIGHTS, FREQUENCIES, *_TABLES]
    return results_folder(Path(folder).expanduser(), names, source.traits.paths)


def _input_ids(result: Ancestry) -> Columns:
    return tables.sample_ids(result.source.samples, result.source.shape[0])


def _scored(result: Ancestry) -> np.ndarray:
    """A mask of the input's samples that have a row of scores."""
    return np.any([result.sample_status == status for status in _SCORED], axis=0)


def _with_families(ids: Columns) -> Columns:
    """`ids` with an FID column first. PLINK takes a sample without an FID to have the FID 0."""
    return {"FID": np.zeros(len(ids["IID"]), np.int8)} | ids


def _covariates_table(result: Ancestry) -> Columns:
    return _with_families(result.samples.columns) | tables.by_component(result.eigenvec)


def _kinship_table(result: Ancestry) -> Columns:
    pairs, ids = result.kinship, _with_families(result.samples.columns)
    return {
        "FID1": ids["FID"][pairs.first],
        "IID1": ids["IID"][pairs.first],
        "FID2": ids["FID"][pairs.second],
        "IID2": ids["IID"][pairs.second],
        "NSNP": pairs.called,
        "HETHET": pairs.hethet,
        "IBS0": pairs.ibs0,
        "KINSHIP": pairs.kinship,
    }


def _samples_table(result: Ancestry) -> Columns:
    flags = np.zeros(len(result.sample_status), np.int8)
    flags[_scored(result)] = result.outliers
    return _with_families(_input_ids(result)) | {"STATUS": result.sample_status, "OUTLIER": flags}


def _variants_table(result: Ancestry) -> Columns:
    labels = result.source.features.columns or {"ID": np.arange(result.source.shape[1])}
    return labels | {"STATUS": result.variant_status}


def _regions_table(result: Ancestry) -> Columns:
    names = [field.name for field in fields(Region)]
    return {name.upper(): np.array([getattr(region, name) for region in result.regions]) for name in names}


_TABLES = {
    "covariates.tsv": _covariates_table,
    "kinship.tsv": _kinship_table,
    "samples.tsv": _samples_table,
    "variants.tsv": _variants_table,
    "regions.tsv": _regions_table,
}
