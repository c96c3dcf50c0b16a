"""The projection workflow: placing new genotypes on a model's components, on the scale of its fitted samples."""

from __future__ import annotations

import os
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bigpca.engine.cache import cache_packed
from bigpca.engine.matching import match
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.genetics.formats.eigenvec import EIGENVEC, read_rows, sample_ids, unit_scores, write_eigenvec
from bigpca.genetics.least_squares import LeastSquares, least_squares_scores, shrinkage
from bigpca.genetics.matching import Matching, align_variants
from bigpca.genetics.memory import require_projection_memory
from bigpca.genetics.quality import lost_calls_message, refuse_absent_sites, screen_calls
from bigpca.genetics.weights import has_alleles
from bigpca.io.atomic import refuse_inputs, staged
from bigpca.io.labels import Labels
from bigpca.io.limits import ReadLimits
from bigpca.io.npy_format import UNREADABLE
from bigpca.io.source import Source
from bigpca.model.file import load_model
from bigpca.model.model import Model
from bigpca.notes import Note
from bigpca.words import counted

FilePath = str | os.PathLike[str]
Rows = Iterable[Sequence[object]]  # Each is an FID if there is one, an IID, and the scores.

_LABEL_BYTES = 64  # What the labels of a variant take in memory, beyond their size in a model's file.
_FEW_CALLS = 0.1  # Of the model's variants. A sample with fewer has noisy scores.
# A fitted sample is recognised by its distance from the scores recorded for it:
_SAME_CALLS = 1e-3  # With the calls that it had, the distance is under so many standard deviations.
_RETYPED = 0.25  # With other calls, the distance without the correction is under this share of that with it.
_NEAR = 0.05  # Any share under 1 will do within so many standard deviations a component, as the root mean square.


@dataclass(frozen=True, eq=False)
class Projected:
    """The scores of new samples on the scale of a fit, as `bigpca.project` returns them.

    Attributes
    ----------
    samples : Labels
        The samples' FID and IID.
    eigenvec : ndarray of shape (n_samples, n_components)
        The scores on the scale of pca.eigenvec. NaN for a sample with almost no calls, or whose 0/0 calls are lost.
    scores : ndarray of shape (n_samples, n_components)
        `eigenvec` on the scale of `PCA.transform`.
    called : ndarray of int
        How many of the model's variants each sample has a call for.
    corrected : ndarray of bool
        A mask of the samples that were corrected for shrinkage, which those recognised as fitted are not.
    notes : tuple of str
        Sentences on how the variants matched and what was corrected.

    Examples
    --------
    >>> import numpy as np
    >>> import bigpca
    >>> counts = np.random.default_rng(0).binomial(2, 0.4, (40, 200)).astype(float)
    >>> counts[0, :10] = np.nan
    >>> pca = bigpca.PCA(2).fit(bigpca.open(counts[3:], genotypes=True))
    >>> projected = bigpca.project(pca, bigpca.open(counts[:3], genotypes=True))
    >>> projected.called.tolist()
    [190, 200, 200]
    """

    samples: Labels
    eigenvec: np.ndarray
    scores: np.ndarray
    called: np.ndarray
    corrected: np.ndarray
    notes: tuple[str, ...]

    def save(self, path: FilePath) -> None:
        """Write `eigenvec` as a table in the layout of PLINK's .eigenvec.

        Parameters
        ----------
        path : path
            The file to write. Its name ends in .eigenvec, .tsv or .txt.

        Examples
        --------
        >>> from pathlib import Path
        >>> import numpy as np
        >>> import bigpca
        >>> counts = np.random.default_rng(0).binomial(2, 0.4, (40, 200))
        >>> pca = bigpca.PCA(2).fit(bigpca.open(counts[3:], genotypes=True))
        >>> bigpca.project(pca, bigpca.open(counts[:3], genotypes=True)).save("new.eigenvec")
        >>> Path("new.eigenvec").read_text().split()[:3]
        ['#IID', 'PC1', 'PC2']
        """
        with staged(_output_path(path, [])) as temporary:
            write_eigenvec(temporary, self.samples, self.eigenvec)

    def __repr__(self) -> str:
        count, k = self.scores.shape
        return "\n".join([f"<{counted(count, 'sample')} on {counted(k, 'component')}>", *self.notes])


@dataclass(frozen=True, eq=False)
class Reference:
    """The fit to project on: its model, the `rows` of its .eigenvec if they are known, and the `files` of both."""

    model: Model
    rows: Rows | None = None
    files: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: FilePath, limits: ReadLimits) -> Reference:
        """Load a model's file or folder, with the .eigenvec beside the model if there is one."""
        path = _model_file(path)
        model, eigenvec = load_model(path, limits), path.parent / EIGENVEC
        if eigenvec.is_file():
            return cls(model, read_rows(eigenvec), (str(path), str(eigenvec)))
        return cls(model, None, (str(path),))


def stored_size(path: FilePath, limits: ReadLimits | None = None) -> tuple[tuple[int, int], int]:
    """The shape of a stored model's components, and about the bytes that it will take, without loading it."""
    path = _model_file(path)
    with suppress(*UNREADABLE, OSError), zipfile.ZipFile(path) as archive, archive.open("components.npy") as file:
        np.lib.format.read_magic(file)
        k, variants = np.lib.format.read_array_header_1_0(file)[0]
        size = path.stat().st_size
        if 0 < k * variants < size:
            return (k, variants), size + _LABEL_BYTES * variants
    model = load_model(path, limits)  # It says what is wrong with the file.
    return (model.n_components, model.n_features), 0


def _model_file(path: FilePath) -> Path:
    path = Path(path).expanduser()
    return path / "model.npz" if path.is_dir() else path


def _output_path(path: FilePath, inputs: list[str]) -> Path:
    """`path`, unless it is one of `inputs` or has the suffix of some other format."""
    path = Path(path).expanduser()
    refuse_inputs(path, inputs)
    if path.suffix.lower() not in (".eigenvec", ".tsv", ".txt"):
        raise InputError(f"A projection is a table in PLINK's layout. End the name {path} in .eigenvec, .tsv or .txt.")
    return path


def project_genotypes(
    reference: Reference | FilePath,
    source: Source,
    matching: Matching,
    correct_shrinkage: bool,
    runner: Runner,
    out: FilePath | None = None,
) -> Projected:
    """Project `source` on `reference` within the memory budget, and write the result to `out` if that is given."""
    if isinstance(reference, Reference):
        shape, model_bytes = (reference.model.n_components, reference.model.n_features), 0
    else:
        shape, model_bytes = stored_size(reference, runner.limits)
    with runner.holding(require_projection_memory(source, shape, model_bytes, runner.resources(source))):
        if not isinstance(reference, Reference):
            reference = Reference.read(reference, runner.limits)
        if out is not None:
            _output_path(out, [*source.traits.paths, *reference.files])  # Refused before the work.
        result = _project(reference, source, matching, correct_shrinkage, runner)
    if out is not None:
        result.save(out)
    return result


def _project(
    reference: Reference, source: Source, matching: Matching, correct_shrinkage: bool, runner: Runner
) -> Projected:
    """Match the variants, solve for each sample's scores, check its calls, and undo the shrinkage."""
    model = reference.model
    matched, view, notes = _match_variants(model, source, matching, runner)
    with cache_packed(view) as view:
        refuse_absent_sites(view, matched, model.n_features - view.shape[1], runner)
        solution = least_squares_scores(view, matched, runner)
        lost = screen_calls(view, runner, matched).lost

    unplaced = np.isnan(solution.scores[:, 0])
    if lost.any() and np.all(lost | unplaced):
        raise InputError(lost_calls_message(source, lost))
    solution.scores[lost] = solution.plain[lost] = np.nan

    scores = solution.scores / model.score_scale
    corrected = np.full(len(scores), correct_shrinkage)
    if correct_shrinkage:
        factors = shrinkage(model)
        scores /= factors
        notes.append(_shrinkage_note(factors))
        if reference.rows is None:
            notes.append(Note("Any samples that were in the fit now overshoot: project those with --no-correction."))
        else:
            recorded = _recorded_scores(reference.rows, source.samples, scores.shape)
            corrected = ~_restore_fitted(scores, solution, recorded, model)
            notes += _fitted_notes(corrected, unit_scores(scores, model) - recorded, model)

    if lost.any():
        notes.append(Note(lost_calls_message(source, lost, " Their scores are NA.")))
    if unplaced.any():
        notes.append(
            Note(f"{unplaced.sum():,} of the samples have too few calls to be placed, and their scores are NA.")
        )
    if noisy := np.sum(solution.called[~(unplaced | lost)] < _FEW_CALLS * model.n_features):
        text = f"{noisy:,} of the samples have calls at under 10% of the model's variants: their scores are noisy."
        notes.append(Note(text))
    sentences = tuple(map(str, notes))
    return Projected(source.samples, unit_scores(scores, model), scores, solution.called, corrected, sentences)


def _match_variants(
    model: Model, source: Source, matching: Matching, runner: Runner
) -> tuple[Model, Source, list[Note]]:
    """A model and a view of `source` whose variants correspond one to one, and the notes on reading and matching."""
    if not model.genotypes:
        raise InputError("The model was not fitted on genotypes. Use transform (bigpca transform) for other data.")
    if source.traits.field != "genotypes":
        raise InputError("The input is not genotypes. If it holds allele counts, add --genotypes (genotypes=True).")
    by_alleles = has_alleles(model) and "ALT" in source.features.columns
    matched, view = align_variants(model, source, matching) if by_alleles else match(model, source, runner)
    notes = list(view.traits.records)
    if by_alleles and view.traits.records == source.traits.records:  # Else the matching has noted its counts.
        notes.append(Note(f"Matched all {model.n_features:,} of the model's variants."))
    return matched, view, notes


def _shrinkage_note(factors: np.ndarray) -> Note:
    count = int(np.sum(factors < 1))
    if not count:
        return Note("No component is higher than noise, so none is corrected for shrinkage.")
    gains = f"PC1 × {1 / factors[0]:.3f}"
    if count > 1:
        gains += f" to PC{count} × {1 / factors[count - 1]:.3f}"
    text = f"Corrected for shrinkage: {gains}."
    if count < len(factors):
        text += f" From PC{count + 1} on the components are no higher than noise, and are not."
    return Note(text)


def _recorded_scores(rows: Rows, samples: Labels, shape: tuple[int, ...]) -> np.ndarray:
    """Each sample's scores among `rows`, or NaN. A sample is found by IID, and where that repeats also by FID."""
    count, k = shape
    ids = sample_ids(samples, count)
    by_iid = defaultdict(list)
    for sample, iid in enumerate(ids["IID"].tolist()):
        by_iid[str(iid)].append(sample)
    recorded = np.full(shape, np.nan)
    for cells in rows:
        if len(cells) - k not in (1, 2):
            continue
        for sample in by_iid.get(str(cells[-k - 1]), ()):
            same_family = "FID" in ids and ids["FID"][sample] == cells[0]
            if same_family or np.isnan(recorded[sample, 0]):
                with suppress(ValueError):  # NA, or a file of some other kind.
                    recorded[sample] = np.array(cells[-k:], float)
    return recorded


def _restore_fitted(scores: np.ndarray, solution: LeastSquares, recorded: np.ndarray, model: Model) -> np.ndarray:
    """Undo the correction in `scores` for the samples that were in the fit, and return their mask.

    A fitted sample's scores are not shrunk, and a model does not say who was fitted. They are the samples whose
    `recorded` scores agree with those that they get now without the correction.
    """

    def distance(values: np.ndarray) -> np.ndarray:
        return np.linalg.norm(unit_scores(values, model) - recorded, axis=1)

    plain = solution.plain / model.score_scale
    uncorrected = solution.scores / model.score_scale
    same_calls = distance(plain) < _SAME_CALLS / np.sqrt(model.n_samples)
    uncorrected_distance = distance(uncorrected)
    near = uncorrected_distance < _NEAR * np.sqrt(model.n_components / model.n_samples)
    retyped = uncorrected_distance < np.where(near, 1, _RETYPED) * distance(scores)
    scores[retyped] = uncorrected[retyped]
    scores[same_calls] = plain[same_calls]
    return same_calls | retyped


def _fitted_notes(corrected: np.ndarray, differences: np.ndarray, model: Model) -> list[Note]:
    """Notes on the samples that the reference's .eigenvec lists. `differences` are the scores less those recorded."""
    notes = []
    if fitted := np.sum(~corrected):
        notes.append(Note(f"{fitted:,} of the samples were in the fit, as {EIGENVEC} shows, and are not corrected."))
    if others := np.sum(np.linalg.norm(differences[corrected], axis=1) > _SAME_CALLS / np.sqrt(model.n_samples)):
        text = (
            f"{others:,} of the corrected samples have an ID that is in {EIGENVEC}, with other scores. For relatives "
            "whom the fit left out, use that file's rows. Any others may be different people."
        )
        notes.append(Note(text))
    return notes
