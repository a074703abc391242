"""One trial of map_speed.py: `map_trial.py SIDE CALLS BATCH CORES` prints the seconds that the calls took.

The clock runs from before the first submission until the caller has all results. One earlier call has shown that the
server and its worker are up.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path


def square(x: int) -> int:
    return x * x


def append_squares(numbers: range, file: str) -> None:
    """HyperQueue gives no result back, so its tasks append theirs to one file."""
    with open(file, "a") as results:
        results.write("".join(f"{square(x)}\n" for x in numbers))


def timed(squares_below: Callable[[int], list[int]], calls: int) -> float:
    squares_below(1)
    start = time.perf_counter()
    squares = squares_below(calls)
    seconds = time.perf_counter() - start
    if squares != [x * x for x in range(calls)]:
        sys.exit("the results are wrong")
    return seconds


def on_muster(calls: int, batch: int, _cores: int) -> float:
    import muster

    with muster.Executor() as executor:
        return timed(lambda end: list(executor.map(square, range(end), chunksize=batch or None)), calls)


def on_hyperqueue(calls: int, batch: int, cores: int) -> float:
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig
    from hyperqueue.task.function import PythonEnv

    def squares_below(end: int) -> list[int]:
        file = Path("results").absolute()
        file.write_text("")
        job = Job()
        for start in range(0, end, batch):
            job.function(append_squares, args=(range(end)[start : start + batch], str(file)), stdout=None, stderr=None)
        submitted = client.submit(job)
        # HyperQueue's own wait looks only once a second, which would be most of a quick trial.
        whole_size = sum(len(f"{x * x}\n") for x in range(end))
        next_check = time.monotonic() + 5
        while file.stat().st_size < whole_size:
            time.sleep(0.005)
            if time.monotonic() > next_check:
                next_check += 5
                if failures := client.get_failed_tasks(submitted):
                    sys.exit(f"tasks have failed: {failures}")
        return sorted(map(int, file.read_text().split()))

    with LocalCluster(str(Path("server").absolute()), WorkerConfig(cores=cores)) as cluster:
        client = cluster.client(python_env=PythonEnv(sys.executable))
        return timed(squares_below, calls)


if __name__ == "__main__":
    print({"muster": on_muster, "hyperqueue": on_hyperqueue}[sys.argv[1]](*map(int, sys.argv[2:])))
