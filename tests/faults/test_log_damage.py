"""Damage to the embedded log never loses an acknowledged job in silence, and a repair says what it costs."""

import json
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import NoStart, Server, command_job, count, muster, post, submit
from rig import eventually

JOBS = 40


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A data directory with half of its jobs in tables and half in the write-ahead log, each in its own job set."""
    with Server(tmp_path_factory.mktemp("killed") / "data") as server:
        for index in range(JOBS):
            assert post(server, job_set=f"set-{index}").ok
            if index == JOBS // 2 - 1:
                server.stop()
                server.start()
        server.kill()
        return shutil.copytree(server.data, server.data.with_name("kept"))


@pytest.fixture
def data(killed, tmp_path):
    return shutil.copytree(killed, tmp_path / "data")


def newest(data, pattern):
    return max((data / "log").glob(pattern))


def flip(path, at, mask=0x7F):
    content = bytearray(path.read_bytes())
    content[at] ^= mask
    path.write_bytes(content)


def cut(path, length):
    path.write_bytes(path.read_bytes()[:length])


def has_every_job(data):
    """Starts a server. If that is refused instead, it must be for the damage."""
    try:
        server = Server(data)
    except NoStart as refusal:
        assert re.search(r"exit 1.*the log is damaged: in \S+/log, .*muster log repair", str(refusal), re.S), refusal
        return False
    server.is_audited = False
    with server:
        listed = server.rest("GET", "/v1/muster/jobs", params={"limit": 1000}).json()
        assert {job["jobSet"] for job in listed["jobs"]} == {f"set-{index}" for index in range(JOBS)}
    return True


def test_a_flipped_byte_anywhere_in_a_data_directory_loses_no_job_silently(killed, tmp_path):
    # RocksDB's diagnostics are most of the bytes, and are never read.
    files = sorted(it for it in killed.rglob("*") if it.is_file() and it.stat().st_size and "LOG" not in it.name)
    # Each file comes up in turn, and the write-ahead log more often, since that is where a crash leaves the jobs.
    files += [newest(killed, "*.log")] * (len(files) // 2)

    def try_place(seed):
        choice = random.Random(seed)
        copy = shutil.copytree(killed, tmp_path / str(seed))
        path = copy / files[seed % len(files)].relative_to(killed)
        flip(path, choice.randrange(path.stat().st_size), choice.randrange(1, 256))
        return has_every_job(copy)

    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(try_place, range(200)))
    assert 20 < sum(outcomes) < 180


def write_ahead_records(path):
    """Where each starts. Its header has a checksum of four bytes, a length of two, and a type."""
    content = path.read_bytes()
    starts = [0]
    while (end := starts[-1] + 7 + int.from_bytes(content[starts[-1] + 4 : starts[-1] + 6], "little")) < len(content):
        starts.append(end)
    return starts


@pytest.mark.parametrize("byte", range(8))
def test_a_damaged_header_is_not_taken_for_a_torn_tail(data, byte):
    path = newest(data, "*.log")
    flip(path, write_ahead_records(path)[10] + byte)
    before = {it.name: it.read_bytes() for it in (data / "log").iterdir()}
    assert not has_every_job(data)
    assert {it.name: it.read_bytes() for it in (data / "log").iterdir()} == before


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.log", lambda path: cut(path, write_ahead_records(path)[10])),
        ("*.log", lambda path: cut(path, write_ahead_records(path)[10] + 20)),
        ("*.log", lambda path: path.write_bytes(bytes(path.stat().st_size))),
        ("*.log", lambda path: path.unlink()),
        ("*.sst", lambda path: path.unlink()),
        ("*.sst", lambda path: cut(path, 100)),
        ("MANIFEST-*", lambda path: cut(path, 30)),
        ("CURRENT", lambda path: path.unlink()),
        ("ACKNOWLEDGED", lambda path: cut(path, 3)),
    ],
)
def test_a_file_that_is_cut_short_or_gone_stops_the_start_and_can_be_repaired(data, pattern, damage):
    damage(newest(data, pattern))
    assert not has_every_job(data)
    cost = json.loads(muster("-o", "json", "log", "repair", "--data", data, "--apply").stdout)
    with Server(data) as server:
        assert (count(server) == JOBS) == (cost["lostRecords"] == 0) and count(server) >= JOBS // 2
        assert server.status()["recovering"] == (cost["lostRecords"] > 0 or cost["laterRecordsMayBeLost"])


def test_a_torn_tail_that_was_never_acknowledged_goes(data):
    with newest(data, "*.log").open("ab") as log:
        log.write(b"\x12\x34\x56\x78\xff\x01\x01 and no more")
    assert muster("log", "repair", "--data", data).stdout == "the log has no damage\n"
    assert has_every_job(data)


def test_a_repair_says_first_what_it_costs_and_keeps_the_damaged_log(data):
    path = newest(data, "*.log")
    flip(path, write_ahead_records(path)[10] + 5)
    assert "muster log repair" in muster("audit", "--data", data, status=1).stderr
    done = muster("log", "repair", "--data", data, status=1)
    first, last = map(int, re.search(r"Records (\d+) to (\d+) are lost", done.stdout).groups())
    assert "--apply" in done.stderr and not has_every_job(data)

    muster("log", "repair", "--data", data, "--apply")
    assert (data / "log.damaged-1" / path.name).exists()
    with Server(data) as server:
        assert JOBS // 2 < count(server) < JOBS <= count(server) + last - first + 1
        assert f"put back to record {first - 1}" in server.run("recovery").stdout


def test_damage_to_old_records_is_found_after_the_start_and_costs_only_history(tmp_path):
    with Server(tmp_path) as server:
        noise = random.Random(1)
        for _ in range(28):
            assert post(server, *(command_job("true", noise.randbytes(30_000).hex()) for _ in range(75))).ok
        server.stop()
        oldest = min((tmp_path / "log").glob("*.sst"))
        flip(oldest, 11_000_000)
        server.start()
        eventually(lambda: server.process.poll() == 1, "the server to stop")
        assert oldest.name in server.errors().splitlines()[-1] and not has_every_job(tmp_path)

        assert "No record that is known" in muster("log", "repair", "--data", tmp_path, "--apply").stdout
        server.start()
        assert len(submit(server, command_job("true"))) + 2100 == count(server) and not server.status()["recovering"]
