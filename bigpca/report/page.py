"""The report of a folder of results: one HTML file that needs no network."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path
from typing import Any

import bigpca
from bigpca.engine.runner import Runner
from bigpca.errors import InputError
from bigpca.io.atomic import refuse_inputs, staged
from bigpca.io.source import Source
from bigpca.model.file import load_model
from bigpca.model.model import Model
from bigpca.plot.annotating import colouring_for
from bigpca.plot.features import refuse_kernel
from bigpca.plot.results import fingerprint, read_summary, scores_file, scores_path
from bigpca.report import charts, findings
from bigpca.report.memory import reserve
from bigpca.report.templating import template

REPORT = "report.html"
_TABLE_ROWS = 500
_MOST_OWN_GROUPS = 12


def write_report(folder: Path, runner: Runner, labels: Path | None = None, color: str | None = None) -> list[str]:
    """Write `folder`/report.html, whole or not at all. Returns sentences on how the samples were coloured."""
    if not (folder / "model.npz").is_file():
        raise InputError(f"There is no model.npz in {folder}. Give a folder that bigpca fit or ancestry wrote.")
    refuse_inputs(folder / REPORT, [str(labels)] if labels else [])
    model, summary = load_model(folder), read_summary(folder)
    refuse_kernel(model)
    data: dict[str, Any] = {"spectrum": charts.spectrum_chart(model), "scores": None}
    matching = None
    path = scores_path(folder) if summary.get("scores") else None
    held = reserve(model, path, labels, runner)
    if path:
        scores = scores_file(path, model)
        colouring, matching = colouring_for(scores, color if color or labels else _own_grouping(scores), labels)
        with runner.holding(held):
            data["scores"] = charts.scores_chart(scores, model, colouring, runner)
    elif labels or color:
        raise InputError(f"{folder} holds no scores to colour. Fit without --no-scores.")
    data["loadings"] = charts.loadings_chart(model)
    page = template("report.html").stream(
        title=folder.resolve().name,
        version=summary.get("bigpca", bigpca.__version__),
        summary=summary,
        matching=matching,
        data=data,
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
        **_words(model, summary),
    )
    with staged(folder / REPORT) as temporary:
        page.dump(str(temporary), "utf-8", errors="replace")
    return [matching] if matching else []


def _words(model: Model, summary: dict[str, Any]) -> dict[str, Any]:
    return {
        "model": model,
        "noun": findings.feature_noun(model),
        "headline": findings.headline(model),
        "cautions": findings.cautions(model),
        "choices": findings.choices_of_k(model),
        "rows": findings.variance_table(model, _TABLE_ROWS),
        "omissions": list(dict.fromkeys([*summary.get("notes", ()), *findings.omissions(model)])),
        "method": findings.method(model),
    }


def _own_grouping(scores: Source) -> str | None:
    """The first of the samples' own columns that sorts them into a few groups, like the species of a table."""
    for name, column in scores.samples.columns.items():
        most = min(_MOST_OWN_GROUPS, len(column) // 3)
        if name not in (scores.samples.key, "FID") and 1 < len(set(fingerprint(column))) <= most:
            return name
    return None
