"""The summary of a fitted model in a notebook."""

from __future__ import annotations

from bigpca.model.model import Model
from bigpca.report import findings
from bigpca.report.templating import template

_ROWS = 10


def model_html(model: Model) -> str:
    """A fragment without scripts or fixed colours for text, so that it reads in any notebook and theme."""
    return template("notebook.html").render(
        model=model,
        headline=findings.headline(model),
        cautions=findings.cautions(model),
        rows=findings.variance_table(model, _ROWS),
        facts=findings.choices_of_k(model) | findings.method(model),
        omissions=findings.omissions(model),
    )
