"""Marked values go into variables and secrets, and are then looked for everywhere."""

import json
import re

import grpc

import manifests
import wire
from harness import ROOT, command_job, muster, submit
from reflection import Reflected
from rig import Executor, eventually, node
from team import GROUPS, Team, as_user, files_with, signed, spellings, variable
from test_permissions import QUEUE, URI, table
from topics import Topics, request

VARIABLE = "marked-variable-7f3a9c"
SECRET = "marked-secret-51b2e8"
MISTYPED = "marked-mistake-0d4c66"
FROM_SECRET = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "db", "key": "token"}}}
ENVIRONMENT = {"env": [*variable("PASSWORD", VARIABLE)["env"], FROM_SECRET]}

# Those that the manual names.
SHOW_VARIABLES = (
    "GetJobSetEvents Watch GetJobDetails DescribeJob DescribeWorkload GetObject ListObjects kubernetes".split()
)
SHOW_SECRETS = "GetObject ListObjects kubernetes".split()
DESTRUCTIVE = r".*/(Cancel|Preempt|Rerun|Delete|Cordon|Refill).*"


def marks_in(text):
    data = text if isinstance(text, bytes) else text.encode()
    return {mark for mark in [VARIABLE, SECRET, MISTYPED] if any(each in data for each in spellings(mark))}


def drive(team, topics):
    """Gives the jobs, which have ended in every way that they can."""
    team.cli("owner", "secret", "create", "db", "--from-file", "token=-", input=SECRET)
    team.apply("owner", {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map"}, "data": {"a": VARIABLE}})
    checks = f'[ "$PASSWORD" ] && [ ${{#TOKEN}} = {len(SECRET)} ]'
    jobs = [
        team.reaches(team.submit("owner", {**job, "externalJobUri": URI}), state)
        for job, state in [
            (command_job("sh", "-c", checks, container=ENVIRONMENT), "SUCCEEDED"),
            (command_job("sh", "-c", "exit 3", "$(TOKEN)", container=ENVIRONMENT), "FAILED"),
            (command_job("/absent --password=$(PASSWORD) $(TOKEN)", container=ENVIRONMENT), "FAILED"),
            (command_job("true", container={**ENVIRONMENT, "workingDir": "/absent"}), "FAILED"),
            (command_job("sleep", "60", container=ENVIRONMENT, activeDeadlineSeconds=1), "FAILED"),
            (command_job("true", cpu="5000", container=ENVIRONMENT), "REJECTED"),
            (command_job("sleep", "60", container=ENVIRONMENT), "RUNNING"),
            (command_job("sleep", "60", container=ENVIRONMENT, priorityClassName="armada-preemptible"), "RUNNING"),
        ]
    ]
    team.cli("owner", "cancel", jobs[-2])
    team.cli("operator", "preempt", jobs[-1])

    workload = manifests.job("held", "/absent/$(PASSWORD)", labels={"muster/queue": "team"}, backoffLimit=0)
    workload["spec"]["template"]["spec"]["containers"][0].update(ENVIRONMENT)
    workload["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(workload)}
    team.apply("owner", workload)
    eventually(lambda: "Failed" in team.cli("owner", "get", "job", "held"), "the workload to fail")

    mistakes = [[f"A={MISTYPED}"], f"A={MISTYPED}", [{f"A={MISTYPED}": 1}], [{"name": "A", "value": [MISTYPED]}]]
    messages = [request(command_job("true", container={"env": each}), queue="team") for each in mistakes]
    topics.send(*messages, request({"podSpec": MISTYPED}), MISTYPED.encode(), messages[0][:-9])
    assert all(receipt["error"] for receipt in topics.receipts(len(messages) + 3))
    return jobs


def answers(team, user, jobs):
    """By route, all that it tells the user, now and about the past."""
    call = Reflected(team.address)
    position = team.json("status", **as_user("operator"))[0]["position"]
    run = team.call("owner", "GET", f"/v1/muster/jobs/{jobs[0]}/output").json()["runId"]
    listed = re.findall(r'\("(\w+)", (?:Global|InMethod|Anyone)', (ROOT / "crates/api/src/rules.rs").read_text())
    assert set(listed) == {rpc.split("/")[1] for rpc in table(jobs[0], run)}
    paths = team.rest("GET", "/swagger.json").json()["paths"]
    found = {}
    routes = {(it["tags"][0], it["operationId"]): (verb, path) for path in paths for verb, it in paths[path].items()}
    for rpc in table(jobs[0], run):
        if re.fullmatch(DESTRUCTIVE, rpc):
            continue
        name = rpc.split("/")[1]
        rows = {json.dumps(table(job, run)[rpc][0]) for job in jobs}
        requests = [json.loads(row.replace(QUEUE, "team")) for row in rows]
        if name == "GetJobDetails":
            requests = [{"jobIds": jobs, "expandJobSpec": True, "expandJobRun": True}]
        elif name in ["GetObject", "ListObjects"]:
            named = {"secrets": "db", "configmaps": "map"}
            keys = [{"resource": it, "namespace": "default", "name": named[it]} for it in named]
            requests += keys if name == "GetObject" else [{"resource": it} for it in named]
        for fields in requests:
            for past in [{}, {"muster-at": str(position)}]:
                try:
                    metadata = (signed(user) | past).items()
                    answer = json.dumps(call(rpc, fields, *metadata, endless=name in ["Watch", "Attach"]))
                except grpc.RpcError as error:
                    answer = error.details()
                found[name] = found.get(name, "") + answer
            if route := routes.get((rpc.split("/")[0].split(".")[-1], name)):
                (verb, path) = route
                rest = dict(fields)
                for part in re.findall(r"{(.*?)}", path):
                    path = path.replace(f"{{{part}}}", rest.pop(re.sub("_(.)", lambda it: it[1].upper(), part)))
                body, query = (rest, None) if verb in ["post", "put"] else (None, rest)
                found[name] += team.call(user, verb, path, body, params=query).text

    core = "/api/v1/namespaces/default"
    found["kubernetes"] = ""
    for path, name in [(manifests.JOBS, "held"), (f"{core}/secrets", "db"), (f"{core}/configmaps", "map")]:
        as_table = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}
        watch = {"watch": 1, "resourceVersion": 1, "timeoutSeconds": 1}
        for end, options in [("", {}), (f"/{name}", {}), ("", {"headers": as_table}), ("", {"params": watch})]:
            if user in ["owner", "teammate"] or "params" not in options:
                found["kubernetes"] += team.call(user, "GET", path + end, **options).text
    found["metrics"] = team.call(user, "GET", "/metrics").text
    return found


def test_marked_values_are_only_where_the_manual_says(tmp_path):
    flags = "--no-limits", "--checkpoints", tmp_path / "checkpoints", "--checkpoint-interval", "1s"
    with Team(tmp_path, "kafka", *flags, command="up", env={"MUSTER_LOG_LEVEL": "muster=trace"}) as team:
        topics = Topics(team)
        jobs = drive(team, topics)
        for user in GROUPS.keys() - {"west"}:
            found = {route: marks_in(text) for route, text in answers(team, user, jobs).items()}
            shown = {mark: {route for route in found if mark in found[route]} for mark in [VARIABLE, SECRET, MISTYPED]}
            is_entitled = user in ["owner", "inspector"]
            expected = {VARIABLE: set(SHOW_VARIABLES), SECRET: set(SHOW_SECRETS), MISTYPED: set()}
            assert shown == (expected if is_entitled else dict.fromkeys(expected, set())), user

        team.stop()
        on_topics = {name: marks_in(topics.everything(name)) for name in ["events", "receipts", "cursor", "leaders"]}
        assert on_topics == dict.fromkeys(on_topics, set()) and marks_in(topics.everything("journal")) == {VARIABLE}
        for words in [["log", "dump"], ["history", "queue", "team"], ["usage"]]:
            assert not marks_in(muster(*words, *team.storage).stdout)
        assert marks_in(muster("log", "dump", "--show-environment", *team.storage).stdout) == {VARIABLE}
        assert not marks_in(team.errors()) and files_with(tmp_path, SECRET) + files_with(tmp_path, MISTYPED) == []
        assert {path.parent.name for path in files_with(tmp_path, VARIABLE)} <= {"state", "checkpoints"}


def test_what_an_executor_reports_loses_the_values_of_its_jobs_variables(server):
    value = 'marked "variable"'
    call = Reflected(server.address)
    (job,) = submit(server, command_job("x", container=variable("A", value)))
    executor = Executor(wire.Connection(server.address), [node("n", 1)])
    run = executor.lease(job).job_run_id
    error = {"terminal": True, "podError": {"message": f"exec: {json.dumps('/absent ' + value)}: not found"}}
    failed = {"jobRunErrors": {"jobId": job, "runId": run, "errors": [error]}}
    call("executorapi.ExecutorApi/ReportEvents", {"events": [{"events": [failed]}]})
    assert server.wait_for(job, "failed")["reason"].startswith('exec: "/absent $(A)"')
    executor.stop()
