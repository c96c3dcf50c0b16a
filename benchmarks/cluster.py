"""Time a fit on two threads, two one-thread workers and one worker. Starting and warming up are left out.

cluster.py [geno-biobank] [tall] [-k 20] [--repeats 3]

Workers are those of `--workers`: processes on this machine, over TLS. "Sent" is what the client hands to the cluster,
and "wire" all that crosses the loopback interface, each for one pass. The error is against the variances of threads.
"""

import argparse
import json
import statistics
import sys
import time

from timing import measure, workload

INPUTS = {"geno-biobank": ".bed", "tall": ".npy"}
PLACES = {"2 threads": ["--threads=2"], "2 workers": ["--workers=2"], "1 worker": ["--workers=1", "--threads=1"]}


def fits(path: str, k: str, repeats: str, *options: str) -> None:
    """Runs in a process of its own, and prints what it measured."""
    import click
    import psutil

    import bigpca
    from bigpca.cli.running import running, start_runner
    from bigpca.engine.fit import fit
    from bigpca.engine.settings import Settings
    from bigpca.resources import peak_memory

    def wire() -> int:
        return sum(c.bytes_sent for name, c in psutil.net_io_counters(pernic=True).items() if name.startswith("lo"))

    parsed = click.command()(running(lambda running: running)).main(list(options), standalone_mode=False)
    source, settings, seconds = bigpca.open(path), Settings(int(k)), []
    with start_runner(parsed) as runner:
        fit(source.select(features=slice(2000)) if source.traits.field == "genotypes" else source, settings, runner)
        before = runner.count, runner.sent, wire()
        for _ in range(int(repeats)):
            start = time.perf_counter()
            model = fit(source, settings, runner)
            seconds.append(time.perf_counter() - start)
        count, client = runner.count - before[0], runner.runtime.client
        facts = {
            "seconds": statistics.median(seconds),
            "passes": count / int(repeats),
            "sent": (runner.sent - before[1]) / count,
            "wire": (wire() - before[2]) / count,
            "client": peak_memory(),
            "worker": max(client.run(peak_memory).values()) if client else 0,
            "variances": model.variances.tolist(),
        }
    print(json.dumps(facts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(INPUTS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("-k", type=int, default=20)
    args = parser.parse_args()
    for name in args.names:
        ending, k = INPUTS[name], args.k
        command = [sys.executable, __file__, "--fits", workload(name, ending), k, args.repeats, "-q", "--memory=1GB"]
        runs = {place: json.loads(measure([*command, *options]).output) for place, options in PLACES.items()}
        print(f"{name}, k={k}: seconds, passes, MB sent, MB on the wire, peak MB of client and worker, error")
        for place, run in runs.items():
            pairs = zip(run["variances"], runs["2 threads"]["variances"], strict=True)
            sizes = "".join(f"{run[fact] / 1e6:10.3f}" for fact in ("sent", "wire"))
            peaks = "".join(f"{run[fact] / 1e6:7.0f}" for fact in ("client", "worker"))
            error = max(abs(found / expected - 1) for found, expected in pairs)
            print(f"  {place:10}{run['seconds']:7.2f}{run['passes']:6.1f}{sizes}{peaks}{error:9.1e}")
        threads, two, one = (run["seconds"] for run in runs.values())
        print(f"  2 workers take {two / threads:.2f}x the time of 2 threads, and are {one / two:.2f}x as fast as 1")


if __name__ == "__main__":
    fits(*sys.argv[2:]) if sys.argv[1:2] == ["--fits"] else main()
