"""The Jinja environment. Everything that a template inserts is escaped."""

from __future__ import annotations

from functools import cache
from typing import Any

import jinja2

from bigpca.plot.axes import percent


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bigpca.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Any] = {"percent": percent, "number": format}
    environment.filters.update(filters)
    return environment.get_template(name)
