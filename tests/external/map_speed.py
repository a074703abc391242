"""Times `Executor.map` on short functions beside HyperQueue's Python API, on the same cores and in turns.

Both sides run on the Python that `HYPERQUEUE_PYTHON` names, whose environment must have both packages:

    python3 -m venv PEER && PEER/bin/pip install hyperqueue ./python
    HYPERQUEUE_PYTHON=PEER/bin/python PYTHONPATH=tests/support target/venv/bin/python tests/external/map_speed.py

HyperQueue's server listens on every interface, so its trials run in a network namespace that has only loopback. That
needs `unshare`, `ip` and user namespaces.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT, Server

TRIAL = Path(__file__).with_name("map_trial.py")
ON_LOOPBACK = [
    *"unshare --user --map-root-user --net --uts sh -ec".split(),
    'ip link set lo up; hostname localhost; exec "$@"',
    "sh",
]


def seconds_of(side: str, calls: int, batch: int, cores: int) -> float:
    """Runs one trial on a new server. The trial fails unless each call gave its right result, once."""
    words = [os.path.abspath(os.environ["HYPERQUEUE_PYTHON"]), str(TRIAL), side, str(calls), str(batch), str(cores)]
    with tempfile.TemporaryDirectory() as folder:

        def run(words: list[str], **variables: str) -> float:
            done = subprocess.run(words, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(f"the trial of {side} failed:\n{done.stderr[-3000:]}")
            return float(done.stdout.splitlines()[-1])

        if side == "hyperqueue":
            return run([*ON_LOOPBACK, *words], PYTHONPATH="")
        with Server(Path(folder, "data"), "embedded", "--resource", f"cpu={cores}", command="up") as server:
            return run(words, MUSTER_SERVER=server.address, PYTHONPATH=str(ROOT / "python" / "src"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if "HYPERQUEUE_PYTHON" not in os.environ:
        parser.error("set HYPERQUEUE_PYTHON, as --help shows")
    cores = len(os.sched_getaffinity(0))

    # Each has its side and the number of calls in one job, where 0 leaves that to `map`.
    trials = {
        "muster": ("muster", 0),
        "hyperqueue": ("hyperqueue", 1),
        "muster, a job for each call": ("muster", 1),
        "hyperqueue, a task for each core": ("hyperqueue", math.ceil(arguments.calls / cores)),
    }
    times: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(arguments.runs):
        for name, (side, batch) in trials.items():
            times[name].append(seconds_of(side, arguments.calls, batch, cores))
    for name, seconds in times.items():
        ratios = [peer / own for peer, own in zip(times["hyperqueue"], seconds, strict=True)]
        figures = {
            "calls_per_second": round(arguments.calls / statistics.median(seconds), 1),
            "times_hyperqueue": round(statistics.median(ratios), 2),
            "seconds": [round(each, 3) for each in seconds],
        }
        print(json.dumps({"trial": name, "calls": arguments.calls, "cores": cores, **figures}))


if __name__ == "__main__":
    main()
