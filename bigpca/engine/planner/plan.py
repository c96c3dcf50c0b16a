"""A plan for a fit."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape

import numpy as np

from bigpca.blocks.base import FEATURES, SAMPLES
from bigpca.engine.tasks import Layout
from bigpca.resources import format_size
from bigpca.words import counted


@dataclass(frozen=True)
class Plan:
    """How a fit will run, and what it will take.

    `passes` is the likely range of reads of the matrix, and `bytes_read` what they read. `peak_memory` is for the
    calling process and `worker_memory` for each worker of a cluster, both as the budget counts them. A fit whose
    residuals call for a more exact method makes a new plan, and more passes.
    """

    solver: str
    shape: tuple[int, int]
    n_components: int  # With a variance fraction: the most that the budget has room for.
    side: int  # Which axis the solver's vectors run along.
    dtype: np.dtype
    layout: Layout
    passes: tuple[int, int]
    bytes_read: tuple[int, int]
    peak_memory: int
    worker_memory: int = 0
    workers: int = 0
    width: int = 0  # Krylov's block, and...
    capacity: int = 0  # ...the vectors that it may hold.
    narrowest: int = 0  # The width below which reading outweighs multiplying.
    # Whether the algebra between passes is worth BLAS's threads. Once woken, they spin for a tenth of a second on the
    # cores that the next pass needs.
    threaded_algebra: bool = True
    repeats: int = 1  # How often a pass reads each chunk of the storage.
    seconds: float = 0.0  # A rough figure, for comparing plans.

    def facts(self) -> dict[str, str]:
        """The plan in words, under short headings."""
        names = {SAMPLES: "samples", FEATURES: "features"}
        layout = self.layout
        solver = f"{self.solver}, in {self.dtype}, on the side of the {names[self.side]}"
        if self.width:
            solver += f", {self.width} vectors a pass and at most {self.capacity} held"
        threads = counted(layout.threads, "thread")
        memory = format_size(self.peak_memory)
        if self.workers:
            threads = f"{counted(self.workers, 'worker')} of {threads}"
            memory += f" here, {format_size(self.worker_memory)} on each worker"
        read = " to ".join(dict.fromkeys(format_size(size) for size in self.bytes_read))
        if self.repeats > 1:
            read += f", each chunk {self.repeats:,} times a pass"
        return {
            "Matrix": f"{self.shape[0]:,} samples × {self.shape[1]:,} features",
            "Solver": solver,
            "Blocks": f"{layout.tile[0]:,} × {layout.tile[1]:,}, streaming the {names[layout.axis]} on {threads}",
            "Passes": " to ".join(dict.fromkeys(str(count) for count in self.passes)),
            "Bytes read": read,
            "Peak memory": memory,
        }

    def __str__(self) -> str:
        return "\n".join(f"{heading + ':':13}{text}" for heading, text in self.facts().items())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        cell = 'style="text-align: left; padding: 0.1em 0.7em"'
        rows = (f"<tr><th {cell}>{name}</th><td {cell}>{escape(text)}</td></tr>" for name, text in self.facts().items())
        return f"<p><strong>Plan</strong> of a fit</p><table>{''.join(rows)}</table>"
