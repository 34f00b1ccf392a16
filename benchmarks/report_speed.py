"""How long a report takes to build, tabulate and write, as JSON and as a page. The target is 2 s for 1,000 nodes.

Run it from the top of the checkout: PYTHONPATH=.:collections python benchmarks/report_speed.py
"""

import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path

from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting import report, tables
from ansible_collections.bi100.fleet.plugins.plugin_utils._reporting.folder import write

from tests.support import reports

TARGET_NODES = 1000
TARGET_SECONDS = 2.0
REPEATS = 5


def measure(size: int, folder: Path) -> float:
    """Return the median seconds to build, tabulate and write the report of a fleet of this size."""
    run, started, hosts, waves, halted = reports.fleet(size)
    ledger = list(map(pickle.dumps, hosts))
    times = []
    for _ in range(REPEATS):
        begun = time.perf_counter()
        document = report.of_hosts(run, started, list(map(pickle.loads, ledger)), waves, halted)
        tables.outcomes(document)
        write(document, folder)
        times.append(time.perf_counter() - begun)
    return statistics.median(times)


def main() -> None:
    print("NODES  SECONDS  MS A NODE  JSON MB  PAGE MB")
    with tempfile.TemporaryDirectory() as folder:
        for size in (10, 100, TARGET_NODES):
            seconds = measure(size, Path(folder))
            data, page = (Path(folder, f"latest.{suffix}").stat().st_size / 1e6 for suffix in ("json", "html"))
            print(f"{size:5}  {seconds:7.3f}  {seconds / size * 1000:9.2f}  {data:7.2f}  {page:7.2f}")
    if seconds > TARGET_SECONDS:
        sys.exit(f"Missed: the target is {TARGET_SECONDS:g} s.")


if __name__ == "__main__":
    main()
