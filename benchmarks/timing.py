"""Timing whole processes, and finding or making their inputs."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
FIELD_WORKLOADS = ("vcf", "wgs", "atlas", "climate", "vectors")
BIGPCA = [sys.executable, "-m", "bigpca"]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    output: str = ""


def measure(command: list[object], **options: object) -> Run:
    """Wall time and peak resident memory of one process. GNU time forks it, so that none of ours is counted."""
    with tempfile.NamedTemporaryFile("r") as report:
        start = time.perf_counter()
        timed = ["/usr/bin/time", "-f", "%M", "-o", report.name, *map(str, command)]
        result = subprocess.run(timed, capture_output=True, text=True, **options)
        seconds = time.perf_counter() - start
        if result.returncode:
            raise SystemExit(f"{' '.join(timed[5:])} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
        return Run(seconds, 1024 * int(report.read()), result.stdout)


def median(runs: list[Run]) -> Run:
    """The median time, with the highest peak."""
    middle = sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]
    return Run(middle.seconds, max(run.peak_bytes for run in runs), middle.output)


def data_folder() -> Path:
    """Where inputs are kept between runs: $BIGPCA_BENCHMARK_DATA, or build/benchmarks."""
    return Path(os.environ.get("BIGPCA_BENCHMARK_DATA", HERE.parent / "build" / "benchmarks"))


def workload(name: str, ending: str) -> Path:
    """A file of one of the inputs, made if it is not there, and read into the page cache."""
    path = data_folder() / f"{name}{ending}"
    if not path.exists():
        script = "field_workloads.py" if name in FIELD_WORKLOADS else "workloads.py"
        subprocess.run([sys.executable, HERE / script, name, data_folder()], check=True)
    warm(path)
    return path


def warm(path: Path) -> None:
    buffer = bytearray(4_000_000)
    for item in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        with open(item, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
