"""Placing new genotypes on a model's components."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.engine.matching import match
from bigpca.engine.output.write import input_paths
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.genetics.formats.eigenvec import EIGENVEC, sample_ids, unit_scores, write_eigenvec
from bigpca.genetics.least_squares import Placement, place, shrinkage
from bigpca.genetics.matching import Matching, line_up
from bigpca.genetics.memory import require_projection_memory
from bigpca.genetics.quality import on_lost_calls, refuse_absent_sites, screen_calls
from bigpca.genetics.weights import has_alleles
from bigpca.io.atomic import refuse_inputs, staged
from bigpca.io.labels import Labels
from bigpca.io.npy_format import UNREADABLE
from bigpca.io.source import Source
from bigpca.model.file import load_model
from bigpca.model.model import Model
from bigpca.words import counted

Place = str | os.PathLike[str]
Rows = Iterable[Sequence[Any]]  # Each is an FID if there is one, an IID, and the scores.
_TEXT_BYTES = 64  # What the labels of a variant take in memory, beyond their size in a file.
_SAME_CALLS = 1e-3  # Standard deviations from its recorded scores, for a sample that comes with the calls it had.
_RETYPED = 0.25  # With other calls: its distance from them without the correction, over that with it.
_NEAR = 0.05  # Or just nearer without it, if within so many standard deviations a component, as the root mean square.


@dataclass(frozen=True, eq=False)
class Reference:
    """A model, the `rows` of its .eigenvec if they are known, and the `files` that both came from."""

    model: Model
    rows: Rows | None = None
    files: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Place) -> Reference:
        """From a model's file or its folder."""
        path = _model_file(path)
        if (eigenvec := path.parent / EIGENVEC).is_file():
            return cls(load_model(path), _rows_of(eigenvec), (str(path), str(eigenvec)))
        return cls(load_model(path), None, (str(path),))


@dataclass(frozen=True, eq=False)
class Projected:
    """New samples on the scale of a fit.

    Attributes
    ----------
    samples
        Their FID and IID.
    eigenvec
        (samples, k), on the scale of pca.eigenvec. NaN for a sample with almost no calls, or whose 0/0 calls are lost.
    scores
        The same on the scale of `PCA.transform`.
    called
        How many of the model's variants each sample has a call for.
    corrected
        A mask of the samples that were corrected for shrinkage, which those recognised as fitted are not.
    notes
        Sentences on how the variants matched and what was corrected.
    """

    samples: Labels
    eigenvec: np.ndarray
    scores: np.ndarray
    called: np.ndarray
    corrected: np.ndarray
    notes: tuple[str, ...]

    def save(self, path: Place) -> None:
        """Write an .eigenvec file."""
        with staged(_checked_path(path, [])) as temporary:
            write_eigenvec(temporary, self.samples, self.eigenvec)

    def __repr__(self) -> str:
        count, k = self.scores.shape
        return "\n".join([f"<{counted(count, 'sample')} on {counted(k, 'component')}>", *self.notes])


def project_genotypes(
    reference: Reference | Place,
    source: Source,
    matching: Matching,
    correct: bool,
    runner: Runner,
    out: Place | None = None,
) -> Projected:
    """Least squares over each sample's calls, with shrinkage undone if `correct`. The result is also written to `out`.

    A sample that was in the fit is not shrunk, and a model does not say who was. Those among the reference's rows,
    with the scores that they now get without the correction, are left without it.
    """
    if isinstance(reference, Reference):
        shape, loading = (reference.model.n_components, reference.model.n_features), 0
    else:
        shape, loading = stored_size(reference)
    with runner.holding(require_projection_memory(source, shape, loading, runner.resources(source))):
        reference = reference if isinstance(reference, Reference) else Reference.read(reference)
        return _project(reference, source, matching, correct, runner, out)


def stored_size(path: Place) -> tuple[tuple[int, int], int]:
    """The shape of a stored model's components, and about the bytes that it will take, without loading it."""
    path = _model_file(path)
    with suppress(*UNREADABLE, OSError), zipfile.ZipFile(path) as archive, archive.open("components.npy") as file:
        np.lib.format.read_magic(file)
        k, variants = np.lib.format.read_array_header_1_0(file)[0]
        if 0 < k * variants < (size := path.stat().st_size):
            return (k, variants), size + _TEXT_BYTES * variants
    model = load_model(path)  # It says what is wrong with the file.
    return (model.n_components, model.n_features), 0


def _model_file(path: Place) -> Path:
    path = Path(path).expanduser()
    return path / "model.npz" if path.is_dir() else path


def _project(
    reference: Reference, source: Source, matching: Matching, correct: bool, runner: Runner, out: Place | None
) -> Projected:
    model, fitted = reference.model, reference.rows
    if out is not None:
        _checked_path(out, [*input_paths(source), *reference.files])
    if not model.genotypes:
        raise InputError("The model was not fitted on genotypes. Use transform (bigpca transform) for other data.")
    if not source.traits.genotypes:
        raise InputError("The input is not genotypes. If it holds allele counts, add --genotypes (genotypes=True).")
    named = has_alleles(model) and "ALT" in source.features.columns
    matched, view = line_up(model, source, matching) if named else match(model, source)
    refuse_absent_sites(view, matched, model.n_features - view.shape[1], runner)
    placement, factors = place(view, matched, runner), shrinkage(model)
    unplaced, biased = np.isnan(placement.scores[:, 0]), screen_calls(view, runner, matched).lost
    if biased.any() and np.all(biased | unplaced):
        raise InputError(on_lost_calls(source, biased))
    placement.scores[biased] = placement.plain[biased] = np.nan
    scores, called, notes = placement.scores / model.score_scale, placement.called, list(view.traits.notes)
    if named and view.traits.records == source.traits.records:  # Else `line_up` has given the counts.
        notes.append(f"Matched all {model.n_features:,} of the model's variants.")
    corrected = np.full(len(scores), correct)
    if correct:
        scores /= factors
        notes.append(_on_shrinkage(factors))
        if fitted is None:
            notes.append("Any samples that were in the fit now overshoot: project those with --no-correction.")
        else:
            recorded = _recorded(fitted, source.samples, scores.shape)
            corrected = ~_restore_fitted(scores, placement, recorded, model)
            notes += _on_fitted(~corrected, unit_scores(scores, model) - recorded, model)
    if biased.any():
        notes.append(on_lost_calls(source, biased, " Their scores are NA."))
    if lost := int(unplaced.sum()):
        notes.append(f"{lost:,} of the samples have too few calls to be placed, and their scores are NA.")
    if few := int(np.sum(called[~(unplaced | biased)] < 0.1 * model.n_features)):
        notes.append(f"{few:,} of the samples have calls at under 10% of the model's variants: their scores are noisy.")
    result = Projected(source.samples, unit_scores(scores, model), scores, called, corrected, tuple(notes))
    if out is not None:
        result.save(out)
    return result


def _checked_path(path: Place, inputs: list[str]) -> Path:
    path = Path(path).expanduser()
    refuse_inputs(path, inputs)
    if path.suffix.lower() not in (".eigenvec", ".tsv", ".txt"):
        raise InputError(f"A projection is a table in PLINK's layout. End the name {path} in .eigenvec, .tsv or .txt.")
    return path


def _rows_of(path: Path) -> Rows:
    with open(path, encoding="utf-8", errors="replace") as file:
        yield from (line.rstrip().split("\t") for line in file)


def _on_shrinkage(factors: np.ndarray) -> str:
    count = int(np.sum(factors < 1))
    rest = f" From PC{count + 1} on the components are no higher than noise, and are not." * (count < len(factors))
    if not count:
        return "No component is higher than noise, so none is corrected for shrinkage."
    gains = 1 / factors[[0, count - 1]]
    return f"Corrected for shrinkage: PC1 × {gains[0]:.3f}{f' to PC{count} × {gains[1]:.3f}' * (count > 1)}.{rest}"


def _restore_fitted(scores: np.ndarray, placement: Placement, recorded: np.ndarray, model: Model) -> np.ndarray:
    """Undo the correction of those samples whose `recorded` rows show that they were in the fit. Returns their mask."""
    plain, uncorrected = placement.plain / model.score_scale, placement.scores / model.score_scale
    off_plain, off_uncorrected, off_corrected = (
        np.linalg.norm(unit_scores(values, model) - recorded, axis=1) for values in (plain, uncorrected, scores)
    )
    near = off_uncorrected < _NEAR * np.sqrt(model.n_components / model.n_samples)
    retyped = off_uncorrected < np.where(near, 1, _RETYPED) * off_corrected
    same = off_plain < _SAME_CALLS / np.sqrt(model.n_samples)
    scores[retyped], scores[same] = uncorrected[retyped], plain[same]
    return same | retyped


def _on_fitted(fitted: np.ndarray, off_recorded: np.ndarray, model: Model) -> list[str]:
    notes = []
    if count := int(fitted.sum()):
        notes.append(f"{count:,} of the samples were in the fit, as {EIGENVEC} shows, and are not corrected.")
    if others := int(np.sum(np.linalg.norm(off_recorded[~fitted], axis=1) > _SAME_CALLS / np.sqrt(model.n_samples))):
        notes.append(
            f"{others:,} of the corrected samples have an ID that is in {EIGENVEC}, with other scores. For relatives "
            "whom the fit left out, use that file's rows. Any others may be different people."
        )
    return notes


def _recorded(rows: Rows, samples: Labels, shape: tuple[int, ...]) -> np.ndarray:
    """Each sample's scores among `rows`, or NaN. A sample is found by IID, and where that repeats also by FID."""
    ids, k = sample_ids(samples, shape[0]), shape[1]
    places: dict[str, list[int]] = {}
    for number, name in enumerate(ids["IID"].tolist()):
        places.setdefault(str(name), []).append(number)
    recorded = np.full(shape, np.nan)
    for cells in rows:
        for number in places.get(str(cells[-k - 1]), ()) if len(cells) - k in (1, 2) else ():
            if np.isnan(recorded[number, 0]) or ("FID" in ids and ids["FID"][number] == cells[0]):
                with suppress(ValueError):  # NA, or a file of some other kind.
                    recorded[number] = np.array(cells[-k:], float)
    return recorded
