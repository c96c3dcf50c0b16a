"""The report of a folder of results: one HTML file that needs no network."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

import bigpca
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.io.atomic import refuse_inputs, staged
from bigpca.io.labels import Labels
from bigpca.model.file import load_model
from bigpca.plot.features import refuse_kernel
from bigpca.plot.inputs import read_scores, read_summary, sampled_labels, scores_path
from bigpca.plot.labels import colouring_for
from bigpca.report import charts, summary
from bigpca.report.memory import reserve_report

REPORT = "report.html"
_TABLE_ROWS = 500
_MOST_DEFAULT_GROUPS = 12


def write_report(folder: Path, runner: Runner, labels: Path | None = None, color: str | None = None) -> list[str]:
    """Write `folder`/report.html, whole or not at all, and return any sentences on how the samples were coloured.

    `color` is a column of the table `labels`, or else of the labels that the scores carry.
    """
    if not (folder / "model.npz").is_file():
        raise InputError(f"There is no model.npz in {folder}. Give a folder that bigpca fit or ancestry wrote.")
    refuse_inputs(folder / REPORT, [str(labels)] if labels else [])
    model = load_model(folder, runner.limits)
    run = read_summary(folder)
    refuse_kernel(model)
    path = scores_path(folder) if run.get("scores") else None
    held = reserve_report(model, path, labels, runner)

    scores_chart = None
    matching = None
    if path:
        scores = read_scores(path, model, runner.limits)
        if not (color or labels):
            color = _default_color(scores.samples)
        colouring, matching = colouring_for(scores, color, labels, runner.limits)
        with runner.holding(held):
            scores_chart = charts.scores_chart(scores, model, colouring, runner)
    elif labels or color:
        raise InputError(f"{folder} holds no scores to colour. Fit without --no-scores.")

    data = {"spectrum": charts.spectrum_chart(model), "scores": scores_chart, "loadings": charts.loadings_chart(model)}
    page = summary.template("report.html").stream(
        title=folder.resolve().name,
        version=run.get("bigpca", bigpca.__version__),
        command=run.get("command"),
        scores_name=run.get("scores"),
        model=model,
        noun=summary.feature_noun(model),
        headline=summary.headline(model),
        cautions=summary.cautions(model),
        choices=summary.choices_of_k(model),
        rows=summary.variance_table(model, _TABLE_ROWS),
        omissions=list(dict.fromkeys([*run.get("notes", ()), *summary.omissions(model)])),
        method=summary.method(model),
        matching=matching,
        data=data,
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
    )
    with staged(folder / REPORT) as temporary:
        page.dump(str(temporary), "utf-8", errors="replace")
    return [matching] if matching else []


def _default_color(samples: Labels) -> str | None:
    """Return the first of the samples' own columns that sorts them into a few groups, such as a species, if any."""
    for name, column in samples.columns.items():
        most = min(_MOST_DEFAULT_GROUPS, len(column) // 3)
        if name not in (samples.key, "FID") and 1 < len(set(sampled_labels(column))) <= most:
            return name
    return None
