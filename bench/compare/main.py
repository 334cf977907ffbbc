"""Times replayring against other replay buffers, from Python.

Run it with `./run bench peers`. Peers are installed from PyPI on first use, outside the
checkout. Give a full run about 20 GB of memory. The exit status is 1 if a contender failed or gave wrong output; a
missed target, or a peer that can't be installed, is only reported.
"""

import argparse
import os
import signal
import sys
from pathlib import Path

import replayring as rr

import chart
import peers
from contest import Run
from processes import FOLDER
from results import Results, describe_machine
from sections import SECTIONS
from workloads import THREADS


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = [peer.name for peer in peers.OPTIONAL]
    add = parser.add_argument
    add("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), metavar="SECTION", help="of: %(choices)s")
    add("--peers", nargs="*", choices=names, default=names, metavar="NAME", help="of: %(choices)s")
    default_json = FOLDER.parents[1] / "build" / "bench" / "compare.json"
    add("--json", type=Path, default=default_json, metavar="FILE", help="default: build/bench/compare.json")
    add("--chart", type=Path, metavar="FILE", help="draw the sample section, as SVG or PNG")
    add("--chart-from", type=Path, metavar="JSON", help="draw an earlier run's chart, and measure nothing")
    add("--quick", action="store_true", help="small tables and few rounds, to see that everything works")
    add("--transport", choices=("shm", "grpc"), default="shm", help="of a learner on the server's host (default: shm)")
    arguments = parser.parse_args()
    if arguments.chart_from and not arguments.chart:
        parser.error("--chart-from needs --chart")
    if arguments.chart and not arguments.chart_from and "sample" not in arguments.only:
        parser.error("--chart needs the sample section")
    return arguments


def _measure(arguments: argparse.Namespace) -> Results:
    # Every process inherits this, so that a library without a thread setting has no more cores than the rest.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding ends the children.
    results = Results(
        describe_machine(), {"transport": arguments.transport, "threads": THREADS, "quick": arguments.quick}
    )
    results.versions[peers.REPLAYRING.label] = {"replayring": rr.__version__}
    run = Run(results, arguments.json, arguments.peers, arguments.transport, arguments.quick)
    for name, section in SECTIONS.items():
        if name in arguments.only:
            section(run)
    print(results.summary())
    print(f"Wrote {arguments.json}")
    return results


def main() -> int:
    arguments = _parse()
    failed = not arguments.chart_from and bool(_measure(arguments).failures)
    if arguments.chart:
        try:
            chart.draw(arguments.chart_from or arguments.json, arguments.chart)
        except (OSError, ValueError) as error:
            sys.exit(f"cannot draw the chart: {error}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
