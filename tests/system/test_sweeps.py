"""An array as one thing: its names, its lists, and `status`, `wait`, `hold`, `release` and `rerun`."""

import re
import shlex

from harness import ROOT, command_job, configured, count, json_lines, submit
from machines import attach
from rig import eventually

UNKNOWN = "01arz3ndektsv4rrffq69g5fav"


def shell(script, **annotations):
    """A job that runs the script as it is written, with these of Muster's annotations."""
    job = command_job("sh", "-c", script.replace("$", "$$"))
    return {**job, "annotations": {f"muster/{name}": value for name, value in annotations.items()}}


def start(server, script, job_set="set", **annotations):
    (job,) = submit(server, shell(script, **annotations), job_set=job_set)
    return job


def states(server, *where):
    return ["HELD" if job.get("held") else job.get("state", "QUEUED") for job in server.json("jobs", *where)]


def test_after_an_arrays_id_waits_for_all_of_its_tasks_and_after_an_index_for_one(up, tmp_path):
    log, gate = tmp_path / "log", tmp_path / "gate"
    script = f"until [ $MUSTER_ARRAY_INDEX = 0 ] || [ -e {gate} ]; do sleep 0.1; done; echo task >> {log}"
    array = up.run("run", "--detach", "--cpu", "100m", "--array", "0-2", "--", "sh", "-c", script).stdout.strip()
    report = up.run("run", "--detach", "--after", array[:16], "--", "sh", "-c", f"echo report >> {log}").stdout.strip()
    up.run("wait", start(up, f"echo first >> {log}", dependsOn=f"job/{array}:0"))
    assert f"array {array}, of which 2 tasks are left" in up.run("explain", report).stdout
    gate.touch()
    up.run("wait", report)
    assert log.read_text().split() == ["task", "first", "task", "task", "report"]


def test_every_command_takes_an_array_a_task_and_the_start_of_an_id(up):
    array = start(up, "echo task $MUSTER_ARRAY_INDEX; [ $MUSTER_ARRAY_INDEX = 3 ] || sleep 600", array="9,3,5-6%2")
    short = array[:12]
    assert array.endswith("0array")
    eventually(lambda: states(up, short) == ["SUCCEEDED", "RUNNING", "RUNNING", "QUEUED"], "two tasks to run")
    tasks = {job["index"]: job["jobId"] for job in up.json("jobs", array)}
    assert list(tasks) == [3, 5, 6, 9]
    assert up.run("logs", f"{short.upper()}:3").stdout == "task 3\n"
    eventually(lambda: up.run("logs", short).stdout == "task 3\ntask 5\ntask 6\n", "the output of all tasks")
    assert f"about task {array}:9" in up.run("explain", short).stdout
    assert f"Job {tasks[5]} is running" in up.run("explain", f"{short}:5").stdout
    assert "2 running" in up.run("describe", short).stdout
    assert up.json("describe", f"{short}:6")[0]["summary"]["jobId"] == tasks[6]
    assert "preemptible" in up.run("preempt", short).stderr
    up.run("reprioritize", "--priority", 7, short)
    assert [job.get("priority", 0) for job in up.json("jobs", array)] == [0, 7, 7, 7]
    assert up.run("cancel", f"{short}:9").stdout == f"{tasks[9]} cancelled\n"
    assert up.run("cancel", short).stdout == f"{array} 1 succeeded, 3 cancelled\n"

    def cancelled_in_history(name):
        lines = json_lines("history", "job", name, *up.storage)
        return {line["job"] for line in lines if line["action"] == "cancelled"}

    assert cancelled_in_history(short) == {tasks[5], tasks[6], tasks[9]}
    assert cancelled_in_history(f"{short}:6") == {tasks[6]}


def test_a_name_that_is_ambiguous_or_unknown_changes_nothing(server):
    one, other = submit(server, command_job("true"), command_job("true"))
    array = start(server, "true", array="2-8:2")
    complaint = server.run("cancel", array, one[:20], status=1).stderr
    assert "ambiguous" in complaint and one in complaint and other in complaint
    for name in [UNKNOWN, UNKNOWN[:8], f"{array}:3", f"{array}:10", f"{one}:0"]:
        assert f"could not find job {name}" in server.run("cancel", one, name, status=1).stderr
    for name in ["", "01", f"{array}:", f"{array}:-1", f"{array}0"]:
        assert "not a job id" in server.run("cancel", name, status=2).stderr
    assert "name one of its tasks" in server.rest("GET", f"/v1/muster/jobs/{array}/output").text
    for body in [{}, {"ids": [one], "queue": "default", "jobSet": "set"}, {"queue": "default"}]:
        assert server.rest("POST", "/v1/muster/jobs/cancel", body).status_code == 400
    assert states(server) == ["QUEUED"] * 6
    assert server.rest("POST", "/v1/job/cancel", {"jobIds": [array]}).ok
    assert states(server) == ["QUEUED"] * 2 + ["CANCELLED"] * 4


def test_each_task_gets_its_line_as_it_is_and_the_list_shows_how_it_fared(up):
    lines = ["two words", "", "$(HOME) $$ 'quoted' é", "last"]
    script = 'printf "%s\\n" "$MUSTER_ARRAY_ENTRY"; sleep 0.2; exit $((MUSTER_ARRAY_INDEX - 1))'
    array = start(up, script, arrayEntries="\r\n".join(lines))
    up.run("wait", array, status=1)
    assert up.run("logs", array).stdout.splitlines() == [line for line in lines if line]
    listed = up.json("jobs")
    rows = [(job["arrayId"], job["index"], job["entry"], job["exitCode"]) for job in listed]
    assert rows == [(array, index + 1, line, index) for index, line in enumerate(lines) if line]
    assert all(shlex.split(job["command"]) == ["sh", "-c", script] and job["runSeconds"] > 0 for job in listed)
    assert all(job["peakMemoryBytes"] and "cpuSeconds" in job for job in listed)
    assert re.search(r" 4 +3 +\d+\.\ds .* sh -c 'printf .* # last$", up.run("jobs").stdout)


def test_status_and_wait_have_stable_json_and_exit_statuses(up):
    good, bad, held = start(up, "true"), start(up, "exit 3"), start(up, "true", job_set="held", held="true")
    answers = up.json("wait", bad[:14], good, status=1)
    keys = "jobId queue jobSetId outcome state held exitCode reason firstFailure jobs".split()
    assert [list(answer) for answer in answers] == [keys, keys] and answers == up.json("status", bad, good)
    shown = [(answer["jobId"], answer["outcome"], answer["state"], answer["exitCode"]) for answer in answers]
    assert shown == [(bad, "failed", "FAILED", 3), (good, "success", "SUCCEEDED", 0)]
    (whole,) = up.json("wait", "--job-set", "set", status=1)
    assert list(whole) == keys and (whole["jobId"], whole["firstFailure"], whole["jobs"]["failed"]) == (None, bad, 1)
    for jobs, status in [([good], 0), ([good, bad], 1), ([bad, held], 124), ([UNKNOWN], 125), ([good, UNKNOWN], 125)]:
        up.run("wait", "--timeout", "1s", *jobs, status=status)
        up.run("status", "--check", *jobs, status=status)
    assert [up.run("status", "--outcome", job).stdout for job in [good, bad, held]] == [
        "success\n",
        "failed\n",
        "running\n",
    ]
    up.run("wait", "--any", held, good)
    waiting = up.spawn("wait", good, held)
    up.run("release", held)
    assert waiting.wait(60) == 0


def test_a_queue_and_a_job_set_may_look_like_ids(up):
    up.run("queue", "create", "2030")
    (job,) = submit(up, command_job("true"), queue="2030", job_set="0131")
    assert up.json("wait", "2030", "0131")[0]["finished"]
    assert [each["jobId"] for each in up.json("jobs", "2030")] == [job]


def test_a_held_array_outlasts_a_restart_and_its_tasks_can_be_released_one_by_one(up):
    array = start(up, "true", array="1-3", held="true")
    up.kill()
    up.start()
    up.run("wait", start(up, "true", job_set="other"))
    assert states(up, array) == ["HELD"] * 3 and "array is on hold" in up.run("explain", array).stdout
    up.run("release", f"{array}:2")
    up.run("wait", f"{array}:2")
    assert states(up, array) == ["HELD", "SUCCEEDED", "HELD"]
    assert up.rest("POST", "/v1/muster/jobs/hold", {"ids": [array]}).json() == {"unchanged": 3}
    assert up.json("release", "--job-set", "set")[0]["changed"] == 2
    up.run("wait", array)
    actions = [line["action"] for line in json_lines("history", "job", f"{array}:3", *up.storage)]
    assert actions.index("held") < actions.index("released") < actions.index("leased")


def test_a_large_array_is_held_listed_and_cancelled_as_one(server):
    array = start(server, "true", array="1-25000")
    position = server.status()["position"]
    assert server.rest("POST", "/v1/muster/jobs/hold", {"ids": [array, f"{array}:7"]}).json() == {"changed": 25000}
    assert server.status()["position"] - position < 10
    assert server.run("hold", array).stdout == f"{array} 25000 queued, on hold\n"
    assert server.rest("POST", "/v1/muster/jobs/hold", {"ids": [array]}).json() == {"unchanged": 25000}
    listed = server.json("jobs", array, "--limit", 0)
    assert [job["index"] for job in listed] == list(range(1, 25001)) and all(job["held"] for job in listed)
    server.run("cancel", array)
    assert "a user cancelled them" in server.run("rerun", array, status=1).stderr
    assert server.json("rerun", "--cancelled", array) == [{"changed": 25000, "unchanged": 0}]
    assert count(server, states="QUEUED") == server.status(array)["jobs"]["queued"] == 25000


def test_a_rerun_takes_only_what_failed_with_new_resources_and_repairs_the_set(up, tmp_path):
    log = tmp_path / "log"
    cores = {"name": "CORES", "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu", "divisor": "1m"}}}
    job = shell(
        f"echo $MUSTER_ARRAY_INDEX:$CORES >> {log}; [ $MUSTER_ARRAY_INDEX != 2 ] || [ $CORES = 250 ]", array="1-3%1"
    )
    job["podSpec"]["containers"][0]["env"] = [cores]
    (array,) = submit(up, job)
    report = start(up, f"echo report >> {log}", dependsOn=f"job/{array}")
    up.run("wait", "default", "set", status=1)
    assert states(up) == ["SUCCEEDED", "FAILED", "SUCCEEDED", "CANCELLED"]
    for flags, cause in [(["--cpu", "0"], "at least"), (["--resource", "nvidia.com/gpu=1"], "cannot add it")]:
        assert cause in up.run("rerun", array, *flags, status=1).stderr
    assert up.run("rerun", report, array, "--cpu", "250m").stdout == "queued 2 of 4 jobs again\n"
    up.run("wait", "default", "set")
    assert log.read_text().split() == ["1:100", "2:100", "3:100", "2:250", "report"]
    assert up.json("rerun", "--job-set", "set") == [{"changed": 0, "unchanged": 4}]

    task = up.status(f"{array}:2")["jobId"]
    assert [kind for kind, _ in up.events(task)][5:8] == ["failed", "queued", "leased"]
    actions = [line["action"] for line in json_lines("history", "job", task, *up.storage)]
    assert actions[actions.index("failed") + 1] == "rerun" and actions[-1] == "succeeded"
    assert "queued it again" in up.run("explain", task).stdout


def test_a_rerun_can_give_more_time_but_not_to_a_gang_or_a_closed_set(up):
    (slow,) = submit(up, command_job("sleep", "3", activeDeadlineSeconds=1))
    pair = {"armadaproject.io/gangId": "pair", "armadaproject.io/gangCardinality": "2"}
    gang = submit(up, *[{**command_job("false"), "annotations": pair}] * 2, job_set="gang")
    closed = start(up, "false", job_set="closed")
    up.run("close", "default", "closed")
    up.run("wait", slow, *gang, closed, status=1)
    assert "gang" in up.run("rerun", *gang, status=1).stderr
    assert "closed" in up.run("rerun", closed, status=1).stderr
    assert "1 of 1" in up.run("rerun", slow, "--deadline", "5m").stdout
    up.run("wait", slow)


def test_retries_need_no_policy(up, tmp_path):
    script = (
        f"echo >> {tmp_path}/$MUSTER_ARRAY_INDEX; [ $(wc -l < {tmp_path}/$MUSTER_ARRAY_INDEX) = $MUSTER_ARRAY_INDEX ]"
    )
    submit(up, shell(script, array="1-3", retries="1"), flags=["--wait"], status=1)
    assert [(job["state"], job["runs"]) for job in up.json("jobs")] == [
        ("SUCCEEDED", 1),
        ("SUCCEEDED", 2),
        ("FAILED", 2),
    ]


def test_a_job_with_retries_moves_on_from_a_dead_executor_and_never_runs_twice_at_once(tmp_path):
    settings = {"executorTimeoutSeconds": 8, "leaseTimeoutSeconds": 16}
    with configured(tmp_path, settings, "embedded", "serve") as server:
        dying = attach(server, "dying")
        first = tmp_path / "first"
        script = f"if [ -e {first} ]; then ! kill -0 $(cat {first}); else echo $$ > {first}; exec sleep 100; fi"
        job = start(server, script, retries="1")
        eventually(first.exists, "the first run")
        dying.kill()
        attach(server, "healthy")
        server.run("wait", job)
        assert [(job["executor"], job["runs"]) for job in server.json("jobs")] == [("healthy", 2)]


def test_the_tutorials_retry_example_retries_a_temporary_failure(up, tmp_path):
    commands = re.findall(r"(?m)^    muster (.*)", (ROOT / "docs" / "tutorial.md").read_text())
    assert any("retry-policy.yaml" in command for command in commands)
    for command in commands:
        up.run(*shlex.split(command), cwd=ROOT)
    log = tmp_path / "log"
    job = up.run("run", "--detach", "--", "sh", "-c", f"echo try >> {log}; [ $(wc -l < {log}) -gt 1 ] || exit 75")
    up.run("wait", job.stdout.strip())
    assert log.read_text().split() == ["try", "try"]
