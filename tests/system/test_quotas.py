"""Kueue's objects on a real server. The rules themselves are tested in the scheduler's crate."""

import pytest

from harness import ROOT, Server, command_job, json_lines, submit
from manifests import QUOTAS, Kubectl, apply, cluster_queue, deployment, ending, job, kueue, operator, status
from rig import eventually

FLAVOR = kueue("ResourceFlavor", "any", {})
NAMED = {"kueue.x-k8s.io/queue-name": "mine"}


@pytest.fixture
def up(tmp_path):
    with Server(tmp_path / "data", "embedded", "--resource", "cpu=8", command="up") as server:
        yield server


def states(server, queue):
    return [each["state"] for each in server.json("jobs", queue)]


def test_a_queue_borrows_and_gives_back_and_the_tree_and_explain_say_so(up):
    reclaiming = {"cohortName": "lab", "preemption": {"reclaimWithinCohort": "Any"}}
    lab = kueue("Cohort", "lab", {"parentName": "all"})
    apply(up, FLAVOR, lab, cluster_queue("a", 2, **reclaiming), cluster_queue("b", 1, cohortName="lab"))
    *_, waiting = submit(up, *[command_job("sleep", "600", cpu="1")] * 4, queue="b")
    eventually(lambda: states(up, "b") == ["RUNNING"] * 3 + ["QUEUED"], "three to run")
    assert 'Cohort "all" has 3, of which 3 are in use' in up.run("explain", waiting).stdout
    assert [line.split() for line in up.run("queue").stdout.splitlines()[1:]] == [
        "all cohort 0% any cpu 3 3 0 0".split(),
        "└ lab cohort 0% any cpu 3 3 0 0".split(),
        "├ a open 0 0 0% any cpu 2 0 0 0".split(),
        "└ b open 1 3 66.6% any cpu 1 3 2 0".split(),
        "default open, no quota".split(),
    ]
    eventually(lambda: status(up, "cq/b").get("admittedWorkloads") == 3, "the status")
    assert status(up, "cq/b")["flavorsUsage"] == [
        {"name": "any", "resources": [{"name": "cpu", "total": "3", "borrowed": "2"}]}
    ]

    submit(up, command_job("true", cpu="2"), queue="a", flags=["--wait"])
    assert sum("InCohortReclamation" in str(each) for each in up.history("b")) >= 2
    eventually(lambda: states(up, "b").count("RUNNING") == 3, "the victims to run again")
    up.run("delete", "clusterqueue", "b")
    actions = [each["action"] for each in json_lines("history", "queue", "b", *up.storage)]
    assert [each for each in actions if each.startswith("quota")] == ["quota-changed", "quota-deleted"]


def team_queue(**amounts):
    resources = [{"name": name, "nominalQuota": amount} for name, amount in amounts.items()]
    group = {"coveredResources": list(amounts), "flavors": [{"name": "any", "resources": resources}]}
    return cluster_queue("team", 0, cohortName="lab", resourceGroups=[group])


REMOVALS = {
    "admits nothing. It was deleted": lambda server: server.run("delete", "clusterqueue", "team"),
    'There is no ResourceFlavor "any"': lambda server: server.run("delete", "resourceflavor", "any"),
    "has no quota of cpu": lambda server: apply(server, team_queue(memory="1Gi")),
    "could never have more than 1": lambda server: server.run("delete", "cohort", "lab"),
}


@pytest.mark.parametrize("explanation", REMOVALS)
def test_taking_a_quota_away_lets_no_job_run_without_it(up, explanation):
    team = team_queue(cpu=1, memory="1Gi")
    lab = kueue("Cohort", "lab", {"resourceGroups": team["spec"]["resourceGroups"]})
    apply(up, FLAVOR, lab, team)
    holder, waiter = submit(up, *[command_job("sleep", "600", cpu="2")] * 2, queue="team")
    eventually(lambda: states(up, "team") == ["RUNNING", "QUEUED"], "the quota to fill")
    REMOVALS[explanation](up)
    assert explanation in up.run("explain", waiter).stdout
    up.run("cancel", holder)
    submit(up, command_job("true"), flags=["--wait"])
    assert states(up, "team") == ["CANCELLED", "QUEUED"]
    apply(up, FLAVOR, lab, team)
    eventually(lambda: states(up, "team") == ["CANCELLED", "RUNNING"], "the quota to admit it again")


def test_a_queue_does_without_a_quota_only_once_it_is_created_anew(up):
    apply(up, FLAVOR, cluster_queue("team", 1), kueue("LocalQueue", "mine", {"clusterQueue": "team"}))
    (waiter,) = submit(up, command_job("true", cpu="2"), queue="team")
    up.run("delete", "clusterqueue", "team")
    eventually(lambda: "ClusterQueueDoesNotExist" in str(status(up, "lq/mine")), "the LocalQueue to follow")
    apply(up, team_queue(memory="1Gi"))
    assert "has no quota of cpu" in up.run("explain", waiter).stdout
    up.run("delete", "clusterqueue", "team")
    up.run("queue", "delete", "team")
    up.run("queue", "create", "team")
    eventually(lambda: states(up, "team") == ["SUCCEEDED"], "the job to run in the plain queue")


def test_a_workload_finds_its_queue_through_a_local_queue_that_comes_later(up):
    assert 'no queue "mine"' in apply(up, job("early", "true", labels=NAMED)).stderr
    local = [kueue("LocalQueue", name, {"clusterQueue": "team"}) for name in ("mine", "default")]
    apply(up, job("unlabelled", "true"), *local, cluster_queue("team", 1))
    eventually(lambda: "FlavorNotFound" in str(status(up, "cq/team")), "the missing flavor to show")
    eventually(lambda: "ClusterQueueIsInactive" in str(status(up, "lq/mine")), "the LocalQueue to follow")
    apply(up, FLAVOR)
    for name in ["job/early", "job/unlabelled"]:
        assert (ending(up, name), status(up, name)["queue"]) == ("Complete", "team")
    up.run("delete", "lq", "mine")
    assert "unchanged" in apply(up, job("early", "true", labels=NAMED)).stdout

    apply(up, operator(config={"integrations": {"frameworks": ["BatchJob"]}}), deployment("web", "sleep", "600"))
    eventually(lambda: "FrameworkNotEnabled" in up.run("get", "deploy").stdout, "the Deployment to be held")
    apply(up, operator(config={"integrations": {"frameworks": ["Deployment"]}}))
    eventually(lambda: status(up, "deploy/web").get("readyReplicas") == 1, "the Deployment to run")


def test_kubectl_writes_and_reads_both_versions(up):
    kubectl = Kubectl(up)
    older = cluster_queue("old", "500m", "v1beta1", cohort="lab", flavorFungibility={"whenCanBorrow": "Borrow"})
    assert kubectl("apply", "-f", "-", text=older) == "clusterqueue.kueue.x-k8s.io/old created"
    kubectl("apply", "--server-side", "-f", "-", text={**older, "metadata": {"name": "other"}})
    assert up.rest("GET", f"{QUOTAS}/clusterqueues/old").json()["spec"]["cohortName"] == "lab"
    listed = up.rest("GET", "/apis/kueue.x-k8s.io/v1beta1/clusterqueues").json()["items"]
    assert [(each["apiVersion"], each["spec"]["cohort"]) for each in listed] == [(older["apiVersion"], "lab")] * 2
    assert kubectl("get", "cq").split()[:8] == "NAME COHORT ACTIVE PENDING ADMITTED AGE old lab".split()
    assert "cohortName: lab" in up.run("describe", "cq", "old").stdout
    assert "old" not in kubectl("get", "all") + up.run("get", "all").stdout
    kubectl("delete", "cq", "--all")
    assert [each["inactiveReason"] for each in up.json("queue")] == ["Deleted"] * 2


def test_the_example_applies(up):
    assert up.run("apply", "-f", ROOT / "examples" / "quotas.yaml").stderr == ""
    assert ending(up, "job/within-quota") == "Complete"
