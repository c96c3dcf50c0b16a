"""What there is to say of a model, in sentences and tables."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bigpca.analysis.choosing import elbow, for_variance, known_variances, noise_edge
from bigpca.errors import listing
from bigpca.model.model import Model
from bigpca.plot.axes import percent, shortened
from bigpca.plot.features import feature_names, is_image, is_kernel
from bigpca.words import counted

_LEADING = 10  # Components that are checked for a dominant feature.
_DOMINANT_SHARE = 0.6  # Of a component's squared loadings...
_DOMINANT_SPREAD = 3  # ...by a feature whose deviation is this many times the median of the others'.


class Row(NamedTuple):
    name: str
    variance: float
    share: float
    total: float
    residual: float


def variance_table(model: Model, most: int) -> list[Row]:
    rows = zip(model.variances[:most], model.ratios, model.ratios.cumsum(), model.residuals, strict=False)
    return [Row(f"PC{number}", *map(float, row)) for number, row in enumerate(rows, 1)]


def feature_noun(model: Model) -> str:
    return "variant" if model.genotypes else "feature"


def headline(model: Model) -> str:
    return (
        f"{counted(model.n_components, 'component')} of {counted(model.n_samples, 'sample')} × "
        f"{counted(model.n_features, feature_noun(model))} explain{'s' * (model.n_components == 1)} "
        f"{percent(model.ratios.sum())} of the variance."
    )


def cautions(model: Model) -> list[str]:
    """A sentence for each leading component that says more of one feature's units than of the data."""
    if model.preprocessing.scale is not None or is_kernel(model):
        return []
    found, varying = [], model.std > 0
    for component, loadings in enumerate(model.components[:_LEADING]):
        top = int(np.argmax(np.abs(loadings)))
        share = float(loadings[top]) ** 2
        if share > _DOMINANT_SHARE and varying.sum() > 1 and model.variances[component] > 0:
            ratio = model.std[top] / np.median(np.delete(model.std, top)[np.delete(varying, top)])
            if ratio > _DOMINANT_SPREAD:
                name = shortened(feature_names(model, np.array([top]))[0])
                found.append(
                    f"{percent(share)} of PC{component + 1} comes from {name}, whose standard deviation is "
                    f"{ratio:,.{0 if ratio >= 10 else 1}f} times that of a typical feature."
                )
    return found


def choices_of_k(model: Model) -> dict[str, str]:
    count, reached, edge = model.n_components, for_variance(model), noise_edge(model)
    return {
        "Elbow": f"k = {elbow(model)}",
        "Above the noise": f"k = {edge}" if edge < count else f"all {count} fitted",
        "95% of the variance": f"more than the {count} fitted" if reached is None else f"k = {reached}",
    }


def omissions(model: Model) -> list[str]:
    """What was dropped or filled in: the fit's own notes, and what the model shows."""
    noun, found, absent = feature_noun(model), list(model.notes), model.count == 0
    constant = (model.std == 0) & ~absent & (model.preprocessing.center or model.preprocessing.scale is not None)
    for which, reason in ((absent, "no sample has a value"), (constant, "all samples have the same value")):
        if count := int(which.sum()):
            names = listing(map(shortened, feature_names(model, np.flatnonzero(which)[:5])))
            names = "" if is_image(model) else f": {names} and {count - 5:,} more" if count > 5 else f": {names}"
            found.append(f"No weight was given to {counted(count, noun)} in which {reason}{names}.")
    entries = model.n_samples * int(np.count_nonzero(~absent))
    if (gaps := entries - int(model.count.sum())) > 0:
        found.append(
            f"The {model.preprocessing.missing} of each {noun} stood in for {counted(gaps, 'missing value')} "
            f"({percent(gaps / entries)} of all)."
        )
    return found


def method(model: Model) -> dict[str, str]:
    scaled = {None: "not scaled", "std": "scaled to unit variance", "binomial": "scaled by √(2p(1 − p))"}
    runner = f", {counted(model.n_passes, 'pass')} over the data" if model.n_passes else ""
    return {
        f"{feature_noun(model).capitalize()}s": f"{'' if model.preprocessing.center else 'not '}centred, "
        f"{scaled[model.preprocessing.scale]}",
        **({"Scores": "whitened to unit variance"} if model.whiten else {}),
        "Solver": f"{model.solver}, in {model.precision}{runner}",
        "Largest residual": f"{model.residuals.max():.1e}",
    } | _first_small_gap(model)


def _first_small_gap(model: Model) -> dict[str, str]:
    """By North's rule of thumb, a variance has a sampling error of √(2/n) times itself."""
    variances = known_variances(model)[: model.n_components + 1]
    close = (variances[1:] > 0) & (-np.diff(variances) < variances[:-1] * np.sqrt(2 / model.n_samples))
    if not close.any():
        return {}
    pair = f"PC{close.argmax() + 1} and PC{close.argmax() + 2}"
    return {"First small gap": f"{pair} are within sampling error, so other samples would mix them"}
