"""Every RPC and route, as nobody and as the holder of each single permission and verb."""

import base64
import hashlib
import json
import re
import uuid
from collections import Counter

import grpc
import pytest

import wire
from harness import Server, command_job, json_lines, submit
from manifests import CLUSTER, JOBS, QUOTAS, kueue
from manifests import job as workload
from reflection import Reflected
from rig import eventually
from topics import Topics, command, request

VERBS = {
    "submit": "submit_any_jobs",
    "cancel": "cancel_any_jobs",
    "reprioritize": "reprioritize_any_jobs",
    "preempt": "preempt_any_jobs",
    "watch": "watch_all_events",
}
VIEWERS = {
    *VERBS.values(),
    *"create_queue delete_queue cordon_queue cordon_nodes update_executor_settings view_cluster".split(),
    *"create_retry_policy update_retry_policy delete_retry_policy update_config read_private_values".split(),
}
PERMISSIONS = VIEWERS | {"execute_jobs"}
# Each has what its name says. The neighbour owns another queue, and the user "submit" owns the job.
USERS = PERMISSIONS | set(VERBS) | {"neighbour"}
WATCHERS = {"watch", "watch_all_events"}
READERS = WATCHERS | {"submit"}
QUEUE = "secret-queue"
SET = "set"
URI = "airflow://task"
OPEN = r"grpc\.(health|reflection)\..*"


def holders(verb):
    return {verb, VERBS[verb]}


def held(name):
    return workload(name, labels={"muster/queue": QUEUE}, suspend=True)


def table(job, run):
    """By RPC: a request, who may make it, and what only they see if the others get an answer too."""
    ids = {"jobIds": [job]}
    named = {"name": QUEUE}
    in_set = {"queue": QUEUE, "jobSet": SET}
    acting = {"queue": QUEUE, "jobSetId": "another-set"}
    nowhere = {"name": "absent", "executor": "absent"}
    queue = {"name": "scratch", "priorityFactor": 1}
    policy = {"name": "policy", "defaultAction": "RETRY_ACTION_FAIL"}
    key = {"resource": "jobs", "namespace": "default", "name": "held"}
    high, low = divmod(uuid.UUID(run).int, 1 << 64)
    queues = {
        "CreateQueue": (queue, {"create_queue"}),
        "UpdateQueue": (queue, {"create_queue"}),
        "CreateQueues": ({"queues": [queue]}, {"create_queue"}, "[{}]"),
        "UpdateQueues": ({"queues": [queue]}, {"create_queue"}, "[{}]"),
        "DeleteQueue": ({"name": "scratch"}, {"delete_queue"}),
        "GetQueue": (named, VIEWERS | set(VERBS)),
        "GetQueues": ({}, VIEWERS | set(VERBS), QUEUE),
    }
    services = {
        "api.Submit": {
            **queues,
            "SubmitJobs": (acting, holders("submit")),
            # Whoever may submit may also cancel a set in which others have no job.
            "CancelJobs": (acting, holders("cancel") | holders("submit")),
            "CancelJobSet": (acting, holders("cancel") | holders("submit")),
            "ReprioritizeJobs": (ids, holders("reprioritize") | {"submit"}),
            "PreemptJobs": (acting, holders("preempt")),
            "Health": ({}, USERS),
        },
        "api.QueueService": {
            **queues,
            "CordonQueue": ({"name": "default"}, {"cordon_queue"}),
            "UncordonQueue": (named, {"cordon_queue"}),
            "CancelOnQueue": (named, {"cancel_any_jobs"}),
            "PreemptOnQueue": (named, {"preempt_any_jobs"}),
        },
        "api.Event": {
            "GetJobSetEvents": ({"queue": QUEUE, "id": SET}, WATCHERS),
            "Watch": ({"queue": QUEUE, "jobSetId": SET}, WATCHERS),
            "Health": ({}, USERS),
        },
        "api.Jobs": {
            "GetJobStatus": (ids, READERS),
            "GetJobDetails": (ids, READERS),
            "GetJobErrors": (ids, READERS),
            "GetJobRunDetails": ({"runIds": [run]}, READERS),
            "GetJobStatusUsingExternalJobUri": ({"queue": QUEUE, "jobset": SET, "externalJobUri": URI}, READERS),
            "GetActiveQueues": ({}, VIEWERS | set(VERBS), QUEUE),
        },
        "api.Executor": {
            "UpsertExecutorSettings": ({"name": "absent"}, {"update_executor_settings"}),
            "DeleteExecutorSettings": ({"name": "absent"}, {"update_executor_settings"}),
            "DeleteExecutor": ({"name": "absent"}, {"update_executor_settings"}),
            "CancelOnExecutor": ({"name": "absent"}, {"cancel_any_jobs"}),
            "PreemptOnExecutor": ({"name": "absent"}, {"preempt_any_jobs"}),
        },
        "api.Node": {"CancelOnNode": (nowhere, {"cancel_any_jobs"}), "PreemptOnNode": (nowhere, {"preempt_any_jobs"})},
        "api.RetryPolicyService": {
            "CreateRetryPolicy": (policy, {"create_retry_policy"}),
            "UpdateRetryPolicy": (policy, {"update_retry_policy"}),
            "DeleteRetryPolicy": ({"name": "absent"}, {"delete_retry_policy"}),
            "GetRetryPolicy": ({"name": "policy"}, VIEWERS),
            "GetRetryPolicies": ({}, VIEWERS),
        },
        "schedulerobjects.SchedulerReporting": {
            "GetJobReport": ({"jobId": job}, READERS),
            "GetQueueReport": ({"queueName": QUEUE}, VIEWERS | WATCHERS),
            "GetSchedulingReport": ({}, VIEWERS),
        },
        "binoculars.Binoculars": {"Logs": ({"jobId": job}, READERS), "Cordon": ({"nodeName": "n"}, {"cordon_nodes"})},
        "jobservice.JobService": {"GetJobStatus": ({"jobId": job}, READERS), "Health": ({}, USERS)},
        "executorapi.ExecutorApi": {
            "LeaseJobRuns": ({"executorId": "polling"}, {"execute_jobs"}),
            "ReportEvents": ({}, {"execute_jobs"}),
        },
        "muster.v1.Agent": {
            "Attach": ({"hello": {"executor": "pushed"}}, {"execute_jobs"}),
            "RelayOutput": ({"executor": "local", "query": {"run": {"high": high, "low": low}}}, READERS),
            "RelayInput": ({"executor": "local", "piece": {"run": {"high": high, "low": low}}}, {"submit"}),
        },
        "muster.v1.Cell": {
            "GetStatus": ({}, VIEWERS),
            "Rewind": ({"position": 1}, VIEWERS),
            "RefillEvents": ({}, {"update_executor_settings"}),
            "UpgradeJournal": ({}, {"update_config"}),
            "GetRecovery": ({}, {"update_config"}),
            "EndRecovery": ({}, {"update_config"}),
            "CordonNode": ({"node": "n"}, {"cordon_nodes"}),
            "SetNodeDeparture": ({"node": "n"}, {"cordon_nodes"}),
            "RequeueOnNode": ({"node": "n"}, {"preempt_any_jobs"}),
            "RemoveNode": ({"node": "absent"}, {"update_executor_settings"}),
            "WhoAmI": ({}, USERS),
        },
        "muster.v1.Commands": {
            "RunCommands": (
                {
                    "queue": QUEUE,
                    "jobSet": "commands",
                    "commands": [{"words": ["true"], "begin": "2999-01-01T00:00:00Z"}],
                },
                holders("submit"),
            )
        },
        "muster.v1.History": {
            "GetHistory": ({"job": job}, READERS),
            "GetUsage": ({"byQueue": True}, READERS, QUEUE),
            # tests/security/test_past_of_others.py has the jobs that have ended.
            "ExportRuns": ({}, USERS),
            "ExportJobs": ({}, USERS),
        },
        "muster.v1.Insight": {
            "GetOverview": ({}, VIEWERS | WATCHERS, QUEUE),
            "GetTrends": ({}, VIEWERS | WATCHERS, QUEUE),
            "DescribeJob": ({"jobId": job}, READERS),
            "ListWorkloads": ({}, READERS, QUEUE),
            "ListSecrets": ({}, WATCHERS, QUEUE),
            "DescribeWorkload": (key, READERS),
        },
        "muster.v1.JobSets": {
            "CloseJobSet": ({"queue": QUEUE, "jobSetId": "closed"}, holders("cancel") | holders("submit"))
        },
        "muster.v1.Objects": {
            "ApplyObject": ({"json": json.dumps(held("new")), "dryRun": True}, holders("submit")),
            "GetObject": (key, READERS),
            "ListObjects": ({"resource": "jobs"}, READERS, QUEUE),
            "DeleteObject": ({**key, "name": "doomed"}, holders("cancel") | {"submit"}),
            "RotateSecrets": ({}, {"update_config"}),
            "ListQuotas": ({}, VIEWERS),
            "ListConfigRevisions": ({}, VIEWERS),
        },
        "muster.v1.Proof": {"GetEvidence": ({"jobId": job}, READERS)},
        "muster.v1.Query": {
            "ListJobs": ({}, WATCHERS, job),
            "CountJobs": ({}, WATCHERS, "total"),
            "FindSpellings": ({"queue": QUEUE.upper()}, WATCHERS, QUEUE),
            "GroupJobs": ({}, WATCHERS, QUEUE),
            "ListJobSets": ({}, WATCHERS, QUEUE),
            "CountJobSets": ({}, WATCHERS, "total"),
            "WaitForJobSet": ({**in_set, "timeoutSeconds": 0}, WATCHERS),
            "GetJobSetStatus": (in_set, WATCHERS),
            "DryRunSubmit": (acting, holders("submit")),
            "ListDemand": ({"queue": QUEUE}, VIEWERS | WATCHERS),
            "ListNodes": ({}, VIEWERS),
            "GetOutput": ({"jobId": job}, READERS),
            "WriteInput": ({"jobId": job, "runId": run}, {"submit"}),
            "Explain": ({"jobId": job}, READERS),
            "ListUnits": (in_set, WATCHERS),
            "GetUnit": ({"key": f"SinglePodUnit/{QUEUE}/{job}"}, WATCHERS),
            "GetShares": ({"queue": QUEUE}, VIEWERS | WATCHERS),
        },
        "muster.v1.Jobs": {
            "ResolveJobs": ({"ids": [job]}, READERS),
            "GetProgress": ({"ids": [job]}, READERS),
            "WaitForJobs": ({"ids": [job], "timeoutSeconds": 0}, READERS),
            "PlanChange": ({"action": "CANCEL"}, WATCHERS, job),
            "Reprioritize": ({"ids": [job]}, holders("reprioritize") | {"submit"}),
            "Hold": ({"ids": [job]}, holders("reprioritize") | {"submit"}),
            "Release": ({"ids": [job]}, holders("reprioritize") | {"submit"}),
            "Preempt": ({"ids": [job]}, holders("preempt")),
            # Anybody but the owner needs two rights.
            "Rerun": ({"ids": [job]}, {"submit"}),
            "Cancel": ({"ids": [job]}, holders("cancel") | {"submit"}),
        },
    }
    return {f"{service}/{name}": row for service, rows in services.items() for name, row in rows.items()}


def signed(user):
    return {"authorization": f"Bearer token-of-{user}"} if user else {}


def principals(server):
    return [line["record"].get("principal") for line in json_lines("log", "dump", *server.storage)]


def as_user(user):
    return {"env": {"MUSTER_TOKEN": f"token-of-{user}"}}


@pytest.fixture
def guarded(tmp_path):
    users = {
        user: {"tokenHashes": [hashlib.sha256(f"token-of-{user}".encode()).hexdigest()], "groups": [f"{user}-group"]}
        for user in USERS | {"admin"}
    }
    grants = {permission: [f"{permission}-group", "admin-group"] for permission in PERMISSIONS}
    settings = {"tokenAuth": {"users": users}, "permissionGroupMapping": grants}
    (tmp_path / "auth").write_text(json.dumps({**settings, "executors": [{"groups": ["everyone"], "names": ["*"]}]}))
    (tmp_path / "token").write_text("token-of-admin\n")
    (tmp_path / "nodes").write_text("nodes: [{name: n, allocatable: {cpu: 1m}}]")
    with Server(tmp_path / "data", "kafka", "--auth", tmp_path / "auth", command="up") as server:
        server.client_flags = ["--token-file", tmp_path / "token"]
        server.spawn("executor", "simulated", "--nodes", tmp_path / "nodes")
        # A user and a group of the same name are different subjects.
        subjects = {"submit": ("User", "submit"), "watch": ("Group", "watch-group"), "cancel": ("User", "cancel")}
        subjects |= {"preempt": ("Group", "preempt-group"), "reprioritize": ("User", "reprioritize")}
        entries = [
            {"subjects": [{"kind": kind, "name": name}], "verbs": [verb]} for verb, (kind, name) in subjects.items()
        ]
        entries.append({"subjects": [{"kind": "Group", "name": "neighbour"}], "verbs": list(VERBS)})
        for queue in [{"name": QUEUE, "permissions": entries}, {"name": "other", "userOwners": ["neighbour"]}]:
            server.run("queue", "create", "--file", "-", input=json.dumps({**queue, "priorityFactor": 1}))
        server.run("retry-policy", "create", "--file", "-", input="{name: policy, defaultAction: Fail}")
        request = {"queue": QUEUE, "jobSetId": SET, "jobs": [{**command_job("sleep", "600"), "externalJobUri": URI}]}
        answer = server.rest("POST", "/v1/job/submit", request, headers=signed("submit"))
        server.job = answer.json()["jobResponseItems"][0]["jobId"]
        eventually(lambda: server.json("jobs", "--state", "running") and len(server.json("nodes")) == 2, "the job")
        yield server


def test_every_rpc_and_route_lets_in_exactly_those_who_may(guarded):
    call = Reflected(guarded.address)
    run = guarded.rest("GET", f"/v1/muster/jobs/{guarded.job}/output", headers=signed("admin")).json()["runId"]
    rows = table(guarded.job, run)

    def create(name):
        return guarded.rest("POST", JOBS, held(name), headers=signed("submit"))

    assert create("held").ok and create("doomed").ok
    shared = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shared", "labels": {"muster/queue": QUEUE}}}
    assert guarded.rest("POST", "/api/v1/namespaces/default/secrets", shared, headers=signed("admin")).ok
    eventually(lambda: QUEUE in guarded.rest("GET", "/v1/muster/trends", headers=signed("admin")).text, "a trend")
    assert set(rows) == {rpc for rpc in call.methods if not re.fullmatch(OPEN, rpc)}
    assert set(wire.RPCS) <= set(rows)

    def by_grpc(rpc):
        def attempt(user):
            try:
                return "OK", call(rpc, rows[rpc][0], *signed(user).items(), endless=rpc.endswith(("/Watch", "/Attach")))
            except grpc.RpcError as error:
                return error.code().name, error.details()

        return rpc, rpc, attempt

    def by_rest(path, verb, operation):
        (rpc,) = (rpc for rpc in rows if rpc.endswith(f".{operation['tags'][0]}/{operation['operationId']}"))
        fields = dict(rows[rpc][0])
        filled = re.sub(r"{(.*?)}", lambda part: fields.pop(re.sub("_(.)", lambda it: it[1].upper(), part[1])), path)
        body, query = (fields, None) if verb in ("post", "put") else (None, fields)

        def attempt(user):
            answer = guarded.rest(verb, filled, body, params=query, headers=signed(user))
            code = {200: "OK", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}.get(answer.status_code)
            return code, [json.loads(line) for line in answer.text.splitlines()]

        return f"{verb} {path}", rpc, attempt

    paths = guarded.rest("GET", "/swagger.json").json()["paths"]
    ways = [by_grpc(rpc) for rpc in rows] + [by_rest(path, *each) for path in paths for each in paths[path].items()]
    # This call ends the job that the others are about.
    ways.sort(key=lambda way: way[1] == "muster.v1.Jobs/Cancel")

    for way, rpc, attempt in ways:
        _, allowed, *secret = rows[rpc]
        for stranger in [None, "unknown"]:
            assert attempt(stranger)[0] == "UNAUTHENTICATED", way
        for user in USERS - allowed:
            code, answer = attempt(user)
            is_hidden = secret and code == "OK" and secret[0] not in json.dumps(answer)
            assert code == "PERMISSION_DENIED" or is_hidden, (way, user, code, answer)
    assert {each for each in principals(guarded) if each in USERS} == {"submit"}
    assert [each["metadata"]["name"] for each in guarded.json("get", "jobs")] == ["doomed", "held"]
    assert len(guarded.json("jobs")) == 1

    for way, rpc, attempt in ways:
        _, allowed, *secret = rows[rpc]
        for user in allowed:
            if rpc.endswith("/DeleteObject"):
                create("doomed")
            code, answer = attempt(user)
            # Other calls need the cell's only node, so it is enough that this one comes as far as looking for its own.
            is_let_in = "could not find node" in str(answer) if rpc.endswith("/RemoveNode") else code == "OK"
            assert is_let_in and all(each in json.dumps(answer) for each in secret), (way, user, code, answer)
    assert {"create_queue", "cordon_nodes", "reprioritize", "execute_jobs", "local-executor"} <= set(
        principals(guarded)
    )


def test_what_is_open_and_what_needs_a_view_of_the_cluster(guarded):
    assert [guarded.rest("GET", path).status_code for path in ["/health", "/swagger.json"]] == [204, 200]
    assert Reflected(guarded.address)("grpc.health.v1.Health/Check", {}) == [{"status": "SERVING"}]
    for user, status in [(None, 401), ("watch", 403), ("watch_all_events", 200)]:
        assert guarded.rest("GET", "/metrics", headers=signed(user)).status_code == status
        assert guarded.rest("GET", "/v1/muster/jobs", headers={**signed(user), "muster-at": "1"}).status_code == status


def test_a_watch_ends_when_its_permission_is_taken_away(guarded):
    with guarded.rest(
        "POST", f"/v1/job-set/{QUEUE}/{SET}", {"watch": True}, headers=signed("watch"), stream=True
    ) as it:
        lines = map(json.loads, it.iter_lines())
        assert "result" in next(lines)
        guarded.run("queue", "update", "--file", "-", input=json.dumps({"name": QUEUE, "priorityFactor": 1}))
        guarded.run("cancel", guarded.job)
        *earlier, last = lines
    assert last["error"]["grpc_code"] == 7 and "cancel" not in json.dumps(earlier)


def test_a_page_token_names_nothing_that_the_caller_may_not_see(guarded):
    guarded.run("queue", "create", "hidden")
    guarded.run("queue", "cordon", "hidden")
    submit(guarded, *[command_job("true")] * 20_001, queue="hidden")
    submit(guarded, *[command_job("true", cpu="2")] * 2500, queue=QUEUE, job_set="visible")
    for order in ["QUEUE", "JOB_SET", "OWNER", "SUBMITTED"]:
        query = {"order": f"JOB_FIELD_{order}", "pageSize": 1}
        first = guarded.rest("GET", "/v1/muster/jobs", params=query, headers=signed("watch")).json()
        assert b"hidden" not in base64.urlsafe_b64decode(first["nextPageToken"] + "==")
        assert [job["queue"] for job in first["jobs"]] == [QUEUE]
    guarded.client_flags = []
    listed = guarded.json("jobs", "--limit", 0, **as_user("watch"))
    assert Counter(job["queue"] for job in listed) == {QUEUE: 2501}


def test_a_submit_topic_needs_the_verb_too(guarded):
    topics = Topics(guarded)
    topics.send(request(queue=QUEUE))
    assert "lacks the verb submit" in json.dumps(topics.receipts(1))
    open_queue = {"name": "open", "priorityFactor": 1, "groupOwners": ["everyone"]}
    guarded.run("queue", "create", "--file", "-", input=json.dumps(open_queue))
    topics.send(request(queue="open"))
    topics.receipts(2)
    assert [job["owner"] for job in guarded.json("jobs", "open")] == ["anonymous"]


def test_a_command_on_a_topic_needs_the_verb_of_its_call(guarded):
    topics = Topics(guarded)
    named = {"queue": QUEUE, "jobId": guarded.job}
    before = guarded.json("jobs")
    topics.send(
        command("cancel", **named),
        command("reprioritize", **named, newPriority=5),
        command("preempt", **named),
        command("close-job-set", queue=QUEUE, jobSetId=SET),
    )
    for receipt, verb in zip(topics.receipts(4), ["cancel", "reprioritize", "preempt", "cancel"], strict=True):
        assert verb in receipt["error"] and "anonymous" in receipt["error"] and "jobIds" not in receipt
    assert guarded.json("jobs") == before


def test_settings_are_read_and_written_by_global_permissions(guarded):
    cohorts = f"{QUOTAS}/cohorts"
    cohort = kueue("Cohort", "team", {})
    dry = {"params": {"dryRun": "All"}}
    merge = {"Content-Type": "application/merge-patch+json"}
    assert guarded.rest("POST", cohorts, cohort, headers=signed("admin")).ok
    for verb, path, body, options, allowed in [
        ("GET", CLUSTER, None, {}, VIEWERS),
        ("GET", CLUSTER, None, {"params": {"resourceVersion": "0"}}, VIEWERS),
        ("GET", cohorts, None, {}, VIEWERS),
        ("GET", cohorts, None, {"params": {"watch": 1, "timeoutSeconds": 1}, "stream": True}, VIEWERS),
        ("PATCH", CLUSTER, {"spec": {"logLevel": "Debug"}}, dry, {"update_config"}),
        ("PATCH", f"{CLUSTER}/status", {"status": {"readyReplicas": 7}}, dry, {"update_config"}),
        ("PATCH", f"{cohorts}/team", {"spec": {"parentName": "root"}}, dry, {"create_queue"}),
        ("DELETE", f"{cohorts}/team", None, dry, {"delete_queue"}),
    ]:
        codes = {
            user: guarded.rest(verb, path, body, headers=signed(user) | merge, **options).status_code for user in USERS
        }
        assert codes == {user: 200 if user in allowed else 403 for user in USERS}, (verb, path)
