"""Histories, usage and exports through a server, and the index that they come from."""

import json
import shutil

import duckdb
import pandas
import pytest

from harness import Server, command_job, configured, json_lines, muster, submit
from rig import eventually

ODD_SET = '=1+1;"ü",x'


def answers(ask):
    return [ask("history", "queue", "default"), ask("history", "user", "anonymous"), ask("usage", "--until", "12")]


def test_the_index_outlasts_pruning_a_crash_damage_and_its_own_deletion(tmp_path, log):
    with configured(tmp_path, {"finishedJobRetentionSeconds": 1}, log) as server:
        job, _ = submit(server, command_job("true"), command_job("sleep", "0.1"), flags=["--wait"])
        eventually(lambda: server.status()["jobsPruned"] == 2, "pruning")
        actions = [line["action"] for line in server.json("history", "job", job, cwd="/")]
        assert actions == ["submitted", "leased", "pending", "running", "succeeded"]
        over_rest = server.rest("GET", "/v1/muster/history", params={"job": job, "pageSize": 2}).json()
        assert [line["action"] for line in over_rest["lines"]] == actions[:2] and over_rest["page"]["nextPageToken"]
        assert server.rest("GET", "/v1/muster/usage", params={"since": "noon"}).status_code == 400
        assert server.rest("GET", "/v1/muster/history", params={"queue": "absent"}).status_code == 404

        expected = answers(server.json)
        assert answers(lambda *words: json_lines(*words, *server.storage)) == expected
        server.kill()
        server.start()
        assert answers(server.json) == expected and "building the index" not in server.errors()

        index = server.data / "index"
        server.stop()
        for table in index.glob("*.sst"):
            table.write_bytes(bytes(255 - byte for byte in table.read_bytes()[:200]) + table.read_bytes()[200:])
        server.start()
        assert answers(server.json) == expected and "the index is damaged" in server.errors()

        server.stop()
        shutil.rmtree(index)
        assert answers(lambda *words: json_lines(*words, *server.storage)) == expected and not index.exists()
        server.start()
        assert answers(server.json) == expected


def test_the_index_of_another_journal_is_not_believed(up, tmp_path):
    (job,) = submit(up, command_job("true"), flags=["--wait"])
    up.stop()
    with Server(tmp_path / "other") as other:
        other.stop()
        shutil.rmtree(other.data / "index")
        shutil.copytree(up.data / "index", other.data / "index")
        assert "has no job" in muster("history", "job", job, *other.storage, status=1).stderr
        other.start()
        assert "has no job" in other.run("history", "job", job, status=1).stderr


@pytest.fixture(scope="module")
def worked(tmp_path_factory):
    """A server on which an array has succeeded, a job has failed twice, and one was cancelled before it could start."""
    with Server(tmp_path_factory.mktemp("worked") / "data", command="up") as server:
        server.run("run", "--array", "5,7", "--job-set", ODD_SET, "--cpu", "250m", "--memory", "64Mi", "--", "true")
        server.run("run", "--retries", "1", "--", "sh", "-c", "exit 3", status=3)
        held = server.run("run", "--detach", "--hold", "--", "true").stdout.strip()
        server.run("cancel", held, "--reason", "not needed")
        yield server


READERS = {"parquet": pandas.read_parquet, "csv": pandas.read_csv, "jsonl": lambda it: pandas.read_json(it, lines=True)}


@pytest.mark.parametrize("ending", READERS)
def test_duckdb_and_pandas_read_each_export_as_it_is(worked, tmp_path, ending):
    def select(what, query):
        path = tmp_path / f"{what}.{ending}"
        (result,) = worked.json("export", what, path)
        assert len(READERS[ending](path)) == result["rows"]
        return duckdb.sql(query.replace("FILE", f"'{path}'")).fetchall()

    columns = "arrayIndex, attempt, outcome, exitCode, ended >= started, usedMemoryBytes > 0, owner, node is not null"
    assert select("runs", f"select {columns} from FILE order by all") == [
        (index, attempt, outcome, code, True, True, "anonymous", True)
        for index, attempt, outcome, code in [
            (5, 1, "succeeded", 0),
            (7, 1, "succeeded", 0),
            (None, 1, "failed", 3),
            (None, 2, "failed", 3),
        ]
    ]
    columns = "jobSet, requestedCpu, requestedMemoryBytes, epoch_ms(leased) > 1e12"
    in_file = "'" + ODD_SET if ending == "csv" else ODD_SET
    assert select("runs", f"select {columns} from FILE where arrayIndex = 5") == [(in_file, 0.25, 64 << 20, True)]
    jobs = select("jobs", "select outcome, runs, reason from FILE order by position")
    assert [job[:2] for job in jobs] == [("succeeded", 1), ("succeeded", 1), ("failed", 2), ("cancelled", 0)]
    assert jobs[-1][2] == "not needed"
    assert select("events", "select count(distinct jobId) from FILE where action = 'submitted'") == [(4,)]


def test_a_series_of_exports_has_each_row_once_and_loses_none_to_a_mistake(worked, tmp_path):
    def export(name, *flags, **options):
        return worked.run("export", "runs", name, "--position-file", "position", *flags, cwd=tmp_path, **options)

    worked.run("export", "runs", tmp_path / "all.jsonl")
    rows = (tmp_path / "all.jsonl").read_text().splitlines()
    export("1.jsonl", "--until", json.loads(rows[2])["position"])
    assert "would be lost" in export("1.jsonl", status=1).stderr
    assert "cannot write" in export("absent/2.jsonl", status=1).stderr
    assert ".parquet, .csv or .jsonl" in export("2.xlsx", status=1).stderr
    export("2.jsonl")
    export("3.parquet")
    assert [(tmp_path / f"{part}.jsonl").read_text().splitlines() for part in [1, 2]] == [rows[:3], rows[3:]]
    assert pandas.read_parquet(tmp_path / "3.parquet").shape == (0, len(json.loads(rows[0])))

    (tmp_path / "position").write_text(f"\ufeff3:{'0' * 64}\r\n")
    assert "has been restored" in export("4.csv", status=1).stderr
    assert {path.name for path in tmp_path.iterdir()} == {"all.jsonl", "1.jsonl", "2.jsonl", "3.parquet", "position"}
