"""bigpca plan"""

from __future__ import annotations

from typing import Any

import click

from bigpca.cli.inputs import open_inputs, reading
from bigpca.cli.options import fitting, settings_from
from bigpca.cli.running import running, start_passes


@click.command("plan")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@fitting
@reading
@running
def command(inputs: tuple[str, ...], fitting: dict[str, Any], reading: dict[str, Any], running: dict[str, Any]) -> None:
    """Show the solver, passes and memory that a fit of INPUT would take, without reading its values."""
    from bigpca.fit.fitting import request_for
    from bigpca.genetics.filters import for_fit
    from bigpca.planner.fitting import plan_fit

    with start_passes(running) as passes:
        source = for_fit(open_inputs(inputs, reading, running))
        request = request_for(source.storage, source.traits, settings_from(fitting, source.shape))
        click.echo(plan_fit(request, passes.resources(source)))
