"""`muster.Executor`, against a real server.

The functions are local ones, so that they travel by value and no job has to import pytest.
"""

import concurrent.futures
import operator
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import pytest

import muster
import workflows
from harness import Server, count
from rig import eventually


@pytest.fixture
def executor(client):
    running = muster.Executor(client)
    yield running
    running.terminate()


@pytest.fixture
def blocker():
    def block(name):
        open(f"started-{name}", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.05)
        return name

    return block


def started(project):
    return sorted(path.name.removeprefix("started-") for path in project.glob("started-*"))


def states(server):
    return sorted(job.get("state", "QUEUED") for job in server.json("jobs"))


def test_a_function_may_fork_and_come_from_a_folder_that_was_added_to_the_path_late(executor, tmp_path, monkeypatch):
    def fork():
        if not (child := os.fork()):
            return "child"
        os.waitpid(child, 0)
        return "parent"

    assert executor.submit(fork).result() == "parent"
    (tmp_path / "late").mkdir()
    (tmp_path / "late" / "added_late.py").write_text("def answer():\n    return 42\n")
    monkeypatch.syspath_prepend(tmp_path / "late")
    assert executor.submit(__import__("added_late").answer).result() == 42


def test_map_makes_each_of_10000_calls_once_in_few_jobs(up, executor, project):
    def square(x):
        with open("calls", "a") as file:
            file.write(f"{x}\n")
        return x * x

    assert list(executor.map(square, range(10_000))) == [x * x for x in range(10_000)]
    assert sorted(map(int, (project / "calls").read_text().split())) == list(range(10_000))
    assert count(up) < 1000


def test_map_takes_several_iterables_none_and_a_chunksize(up, executor):
    assert list(executor.map(abs, [])) == []
    assert list(executor.map(operator.sub, range(7), iter([1] * 100), chunksize=3)) == list(range(-1, 6))
    assert count(up) == 3


def test_calls_behind_a_slow_one_move_to_other_jobs(executor):
    def wait_for_next(x):
        open(f"started-{x}", "x").close()
        while x == 0 and not os.path.exists("started-1"):
            time.sleep(0.05)
        return x

    # The first two calls start in one job, and the first cannot end before the second has begun.
    assert list(executor.map(wait_for_next, range(32), timeout=120)) == list(range(32))


def test_a_call_has_the_callers_directory_environment_and_modules(client, project, monkeypatch, capsys):
    (project / "lib").mkdir()
    (project / "lib" / "beside.py").write_text(
        "import os\ndef look(*, name): print('é', end=''); return os.environ[name]"
    )
    monkeypatch.syspath_prepend(project / "lib")
    monkeypatch.setenv("RATE", "0.01")
    import beside

    with muster.Executor(client) as executor:
        assert executor.submit(beside.look, name="RATE").result() == "0.01"
        assert executor.submit(os.getcwd).result() == str(project)
    assert "é" in capsys.readouterr().err
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_an_exception_is_raised_at_the_caller_with_its_traceback(executor):
    class OwnError(Exception):
        pass

    def check(x):
        if x == 2:
            raise OwnError("two", x)
        return x

    results = executor.map(check, range(4))
    assert [next(results), next(results)] == [0, 1]
    with pytest.raises(OwnError) as raised:
        next(results)
    assert raised.value.args == ("two", 2)
    assert 'raise OwnError("two", x)' in "".join(traceback.format_exception(raised.value))
    assert executor.submit(sys.exit, 4).exception().code == 4


def test_what_cannot_be_pickled_fails_only_its_own_call(executor):
    class NeedsTwo(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def raise_it():
        raise NeedsTwo(1, 2)

    futures = [executor.submit(id, threading.Lock()), executor.submit(lambda: threading.Lock())]
    assert all("cannot pickle" in str(future.exception()) for future in futures)
    with pytest.raises(muster.ResultLost, match="NeedsTwo: 1 and 2"):
        executor.submit(raise_it).result()
    assert executor.submit(lambda: lambda x: x + 1).result()(1) == 2


def test_a_job_that_dies_fails_its_future_and_says_why(client, executor):
    def crash():
        os.write(2, b"last words\n")
        os._exit(7)

    with pytest.raises(muster.JobFailed, match="last words") as failure:
        executor.submit(crash).result()
    assert failure.value.exit_code == 7
    with pytest.raises(muster.ResultLost, match="exited before _exit returned"):
        executor.submit(os._exit, 0).result()
    for options, kind, cause in [
        ({"python": "/absent/python"}, muster.JobFailed, "/absent/python"),
        ({"queue": "absent"}, muster.ApiError, "absent"),
        ({"cpu": "many"}, muster.InvalidArgument, "many"),
    ]:
        with muster.Executor(client, **options) as other, pytest.raises(kind, match=cause):
            other.submit(abs, 1).result()


def test_a_retry_gives_the_result_of_the_run_that_succeeded(client):
    def crash_once():
        if not os.path.exists("crashed"):
            open("crashed", "w").close()
            os._exit(1)
        return "mended"

    with muster.Executor(client, retries=1) as executor:
        assert executor.submit(crash_once).result() == "mended"


def test_printed_text_cannot_pass_for_a_result(executor, capsys):
    def imitate():
        # This is the descriptor that the worker keeps for its messages.
        os.write(3, b"muster-result " + b"A" * 64 + b"\nno line break")
        return "real"

    assert executor.submit(imitate).result() == "real"
    assert "AAAA\nno line break" in capsys.readouterr().err


def test_a_result_may_be_larger_than_the_output_that_is_kept(tmp_path):
    with Server(tmp_path / "data", "embedded", "--max-output", "256Ki", command="up") as server:
        with muster.Executor(muster.Client(server.address)) as executor:
            data = os.urandom(1 << 20)
            assert executor.submit(operator.mul, data, 3).result() == data * 3


def test_arguments_beyond_the_limit_fail_only_their_call(executor):
    too_large = executor.submit(len, bytes(9 << 20))
    assert list(executor.map(len, [bytes(300_000)] * 4)) == [300_000] * 4
    with pytest.raises(muster.ApiError, match="limit"):
        too_large.result()


def test_only_a_call_that_has_not_started_can_be_cancelled(client, blocker, project):
    with muster.Executor(client, cpu=2) as executor:
        running = executor.submit(blocker, "first")
        eventually(lambda: started(project), "the first call")
        waiting = [executor.submit(blocker, name) for name in "abc"]
        assert (running.cancel(), running.running(), waiting[0].cancel()) == (False, True, True)
        executor.shutdown(wait=False, cancel_futures=True)
        assert not concurrent.futures.wait(waiting, 60).not_done
        (project / "go").touch()
    assert running.result() == "first" and all(future.cancelled() for future in waiting)
    assert started(project) == ["first"]


def test_a_map_that_times_out_cancels_what_has_not_started(up, client, blocker, project):
    with muster.Executor(client, cpu=2) as executor:
        results = executor.map(blocker, range(5), timeout=0)
        eventually(lambda: started(project), "the first call")
        with pytest.raises(TimeoutError):
            next(results)
        eventually(lambda: states(up).count("CANCELLED") == 4, "the other jobs to be cancelled")
        (project / "go").touch()
    assert started(project) == ["0"]


def test_many_threads_and_callbacks_may_submit(executor):
    chained = concurrent.futures.Future()
    first = executor.submit(abs, -1)
    first.add_done_callback(lambda done: chained.set_result(executor.submit(operator.neg, done.result())))
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        futures = list(threads.map(lambda x: executor.submit(abs, -x), range(40)))
    assert sorted(future.result() for future in concurrent.futures.as_completed(futures)) == list(range(40))
    assert chained.result().result() == -1


def test_calls_outlast_a_crash_of_the_server(server, tmp_path, blocker, project):
    server.spawn("executor", "local", "--data", tmp_path / "node", "--resource", "cpu=2")
    with muster.Executor(muster.Client(server.address)) as executor:
        results = executor.map(blocker, range(6))
        eventually(lambda: len(started(project)) == 2, "two calls")
        server.kill()
        (project / "go").touch()
        server.start()
        assert list(results) == list(range(6))


def test_a_server_that_stays_away_breaks_the_executor(server):
    with muster.Executor(muster.Client(server.address, patience=0.3)) as executor:
        future = executor.submit(abs, 1)
        eventually(lambda: count(server), "the job")
        server.stop()
        assert isinstance(future.exception(60), muster.Unreachable)
        with pytest.raises(concurrent.futures.BrokenExecutor):
            executor.submit(abs, 1)


def program(server, text):
    words = [sys.executable, "-c", f"import muster, pathlib, time\n{text}"]
    return subprocess.Popen(words, env=workflows.environment(server.address), stderr=subprocess.PIPE, text=True)


def test_a_program_waits_for_its_calls_before_it_exits(up, project):
    caller = program(up, "muster.Executor().submit(pathlib.Path('done').touch)")
    assert (caller.communicate()[1], caller.returncode) == ("", 0)
    assert (project / "done").exists()


@pytest.mark.parametrize("opening", ["with muster.Executor() as executor:", "executor = muster.Executor();"])
def test_ctrl_c_cancels_all_jobs(up, opening):
    caller = program(up, f"{opening} list(executor.map(time.sleep, [600] * 4))")
    eventually(lambda: states(up).count("RUNNING") == 2, "two jobs to run")
    caller.send_signal(signal.SIGINT)
    assert caller.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    eventually(lambda: states(up) == ["CANCELLED"] * 4, "all jobs to be cancelled")
