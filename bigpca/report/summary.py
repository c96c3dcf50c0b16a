"""What there is to say of a model, in sentences and tables, and the HTML of it that a notebook shows."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import jinja2
import numpy as np

from bigpca.analysis.choosing import components_for_variance, elbow, known_variances, noise_edge
from bigpca.engine.fields import find_field
from bigpca.errors import listing
from bigpca.model.model import Model
from bigpca.plot.drawing import percent, shortened
from bigpca.plot.features import feature_names, is_image
from bigpca.words import counted

_NOTEBOOK_ROWS = 10
_MOST_NAMED_FEATURES = 5
# A feature dominates a leading component if it has this share of the squared loadings, and a standard deviation of
# this many times the median of the others'.
_LEADING_COMPONENTS = 10
_DOMINANT_SHARE = 0.6
_DOMINANT_STD_RATIO = 3
_SCALINGS = {None: "not scaled", "std": "scaled to unit variance", "binomial": "scaled by √(2p(1 − p))"}


def model_html(model: Model) -> str:
    """Return a summary as an HTML fragment. It has no scripts or text colours, so it suits any notebook and theme."""
    return template("notebook.html").render(
        model=model,
        headline=headline(model),
        cautions=cautions(model),
        rows=variance_table(model, _NOTEBOOK_ROWS),
        facts=choices_of_k(model) | method(model),
        omissions=omissions(model),
    )


@cache
def template(name: str) -> jinja2.Template:
    """Return a template of this package. Everything that it inserts is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bigpca.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = percent
    environment.filters["number"] = format
    return environment.get_template(name)


class VarianceRow(NamedTuple):
    name: str
    variance: float
    share: float
    total: float  # The share of this component and all before it.
    residual: float


def variance_table(model: Model, most: int) -> list[VarianceRow]:
    """Return a row for each of the first `most` components."""
    rows = zip(model.variances[:most], model.ratios, model.ratios.cumsum(), model.residuals, strict=False)
    return [VarianceRow(f"PC{number}", *map(float, row)) for number, row in enumerate(rows, 1)]


def feature_noun(model: Model) -> str:
    """Return what the model's features are called."""
    return find_field(model.field).feature_noun


def headline(model: Model) -> str:
    """Return one sentence with the size of the fit and the variance that it explains."""
    verb = "explains" if model.n_components == 1 else "explain"
    return (
        f"{counted(model.n_components, 'component')} of {counted(model.n_samples, 'sample')} × "
        f"{counted(model.n_features, feature_noun(model))} {verb} {percent(model.ratios.sum())} of the variance."
    )


def cautions(model: Model) -> list[str]:
    """Return a sentence for each leading component that reflects one feature's units more than the data."""
    varying = model.std > 0
    if model.preprocessing.scale is not None or not model.is_linear or varying.sum() < 2:
        return []
    sentences = []
    for component, loadings in enumerate(model.components[:_LEADING_COMPONENTS]):
        top = int(np.argmax(np.abs(loadings)))
        share = float(loadings[top]) ** 2
        if share <= _DOMINANT_SHARE or model.variances[component] <= 0:
            continue
        others = np.delete(model.std, top)[np.delete(varying, top)]
        ratio = model.std[top] / np.median(others)
        if ratio > _DOMINANT_STD_RATIO:
            name = shortened(feature_names(model, np.array([top]))[0])
            decimals = 0 if ratio >= 10 else 1
            sentences.append(
                f"{percent(share)} of PC{component + 1} comes from {name}, whose standard deviation is "
                f"{ratio:,.{decimals}f} times that of a typical feature."
            )
    return sentences


def choices_of_k(model: Model) -> dict[str, str]:
    """Return the number of components that each of three rules would keep, by the rule's name."""
    fitted = model.n_components
    above_noise = noise_edge(model)
    for_95_percent = components_for_variance(model)
    return {
        "Elbow": f"k = {elbow(model)}",
        "Above the noise": f"k = {above_noise}" if above_noise < fitted else f"all {fitted} fitted",
        "95% of the variance": f"more than the {fitted} fitted" if for_95_percent is None else f"k = {for_95_percent}",
    }


def omissions(model: Model) -> list[str]:
    """Return sentences on what was dropped or filled in: the fit's notes, unweighted features and imputed values."""
    sentences = list(model.notes)
    empty = model.count == 0
    if empty.any():
        sentences.append(_unweighted(model, empty, "no sample has a value"))
    constant = (model.std == 0) & ~empty
    if constant.any() and (model.preprocessing.center or model.preprocessing.scale is not None):
        sentences.append(_unweighted(model, constant, "all samples have the same value"))
    entries = model.n_samples * int(np.count_nonzero(~empty))
    missing = entries - int(model.count.sum())
    if missing > 0:
        sentences.append(
            f"The {model.preprocessing.missing} of each {feature_noun(model)} stood in for "
            f"{counted(missing, 'missing value')} ({percent(missing / entries)} of all)."
        )
    return sentences


def _unweighted(model: Model, mask: np.ndarray, reason: str) -> str:
    """Return the sentence on the features in `mask`, which names a few unless they are pixels."""
    index = np.flatnonzero(mask)
    sentence = f"No weight was given to {counted(len(index), feature_noun(model))} in which {reason}"
    if not is_image(model):
        sentence += ": " + listing(map(shortened, feature_names(model, index[:_MOST_NAMED_FEATURES])))
        if len(index) > _MOST_NAMED_FEATURES:
            sentence += f" and {len(index) - _MOST_NAMED_FEATURES:,} more"
    return f"{sentence}."


def method(model: Model) -> dict[str, str]:
    """Return the rows of the table on how the model was fitted, by their headings."""
    centred = "centred" if model.preprocessing.center else "not centred"
    facts = {f"{feature_noun(model).capitalize()}s": f"{centred}, {_SCALINGS[model.preprocessing.scale]}"}
    if model.whiten:
        facts["Scores"] = "whitened to unit variance"
    facts["Solver"] = f"{model.solver}, in {model.precision}"
    if model.n_passes:
        facts["Solver"] += f", {counted(model.n_passes, 'pass')} over the data"
    facts["Largest residual"] = f"{model.residuals.max():.1e}"
    first = _first_small_gap(model)
    if first is not None:
        pair = f"PC{first + 1} and PC{first + 2}"
        facts["First small gap"] = f"{pair} are within sampling error, so other samples would mix them"
    return facts


def _first_small_gap(model: Model) -> int | None:
    """Return the index of the first component whose variance is within sampling error of the next one's, if any.

    By North's rule of thumb, a variance has a sampling error of √(2/n) times itself.
    """
    variances = known_variances(model)[: model.n_components + 1]
    close = (variances[1:] > 0) & (-np.diff(variances) < variances[:-1] * np.sqrt(2 / model.n_samples))
    return int(close.argmax()) if close.any() else None
