"""Groups of options that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from bigpca.engine.settings import Settings

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def group(name: str, *options: Decorator) -> Decorator:
    """A decorator that adds `options` to a command, and hands their values to it as the one dictionary `name`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def command(**values: Any) -> Any:
            return function(**{name: {key: values.pop(key) for key in keys}}, **values)

        known = len(getattr(command, "__click_params__", ()))
        for option in reversed(options):
            option(command)
        keys = [parameter.name for parameter in command.__click_params__[known:]]  # type: ignore[attr-defined]
        return command

    return decorate


def choice(*values: str) -> click.Choice[str]:
    return click.Choice(values, case_sensitive=False)


def _count_or_fraction(text: str) -> int | float:
    try:
        return int(text) if float(text) >= 1 or float(text) <= 0 else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a count nor a fraction such as 0.95.") from None


components = click.option(
    "-k",
    "--components",
    "n_components",
    type=_count_or_fraction,
    metavar="K",
    help="How many components, or a share of the variance such as 0.95.  [default: 10, or all if there are fewer]",
)

fitting = group(
    "fitting",
    components,
    click.option(
        "--scale",
        type=choice("auto", "none", "std", "binomial"),
        default="auto",
        help="Of each feature.  [default: binomial for genotypes, else none]",
    ),
    click.option(
        "--missing",
        type=choice("auto", "error", "mean", "median"),
        default="auto",
        help="What stands for NaN.  [default: mean for genotypes, else error]",
    ),
    click.option("--center/--no-center", default=True, help="--no-center gives the truncated SVD."),
    click.option("--whiten", is_flag=True, help="Give the scores unit variance."),
    click.option(
        "--solver",
        "svd_solver",
        type=choice("auto", "covariance", "tsqr", "randomized"),
        default="auto",
        help="The method.  [default: the fastest that fits]",
    ),
    click.option("--tol", type=float, default=1e-4, show_default=True, help="Bound on each residual; 0 for the best."),
    click.option("--seed", "random_state", type=int, default=0, show_default=True, help="Seed of the Krylov start."),
)


def settings_from(fitting: dict[str, Any], shape: tuple[int, int], default: int = 10) -> Settings:
    from bigpca.engine.settings import Settings

    count = min(default, *shape) if fitting["n_components"] is None else fitting["n_components"]
    chosen: dict[str, Any] = {**fitting, "n_components": count}
    if chosen.get("scale") == "none":
        chosen["scale"] = None
    return Settings(**chosen)
