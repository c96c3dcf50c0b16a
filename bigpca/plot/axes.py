"""What the Matplotlib plots share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bigpca.model.model import Model

_LONGEST_NAME = 40


def new_axes(ax: Any, size: tuple[float, float] = (6.4, 4.4), **subplot: Any) -> Any:
    """`ax`, or else the axes of a new pyplot figure."""
    if ax is None:
        ax = new_figure(size).add_subplot(**subplot)
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def new_figure(size: Sequence[float]) -> Any:
    import matplotlib.pyplot as plt

    return plt.figure(figsize=tuple(size), layout="constrained")


def shortened(name: str) -> str:
    """On one line, and without its middle if it is long: names often differ only at the end."""
    name, tail = " ".join(name.split()), _LONGEST_NAME // 3
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - tail - 1]}…{name[-tail:]}"


def literal(name: str) -> str:
    """`name` as Matplotlib shows it unchanged: it would typeset what stands between dollar signs."""
    return shortened(name).replace("$", r"\$")


def percent(share: float) -> str:
    """To a tenth of a percent, or to two digits below 1%. Only the whole is 100%."""
    if 0.9995 <= share < 1 - 1e-9:
        return ">99.9%"
    if share < 1e-6:
        return "<0.0001%" if share > 0 else "0%"
    return f"{share:.1%}" if share >= 0.00995 else f"{100 * share:#.2g}%"


def component_title(model: Model, component: int) -> str:
    return f"PC{component + 1} ({percent(model.ratios[component])})"
