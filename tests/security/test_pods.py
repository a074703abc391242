"""Members as Pods, their logs, their companions and reviews of access, under every other interface's permissions."""

import pytest

from manifests import JOBS, job, manifest
from rig import eventually
from team import Team, variable

PODS = "/api/v1/namespaces/default/pods"
VALUE = "private-value-3c1d"


@pytest.fixture
def team(tmp_path):
    """The owner has the Job `train`, whose pod runs."""
    with Team(tmp_path, "embedded", "--no-limits", command="up") as running:
        train = job("train", "sh", "-c", "echo output; sleep 600", labels={"muster/queue": "team"})
        train["spec"]["template"]["spec"]["containers"][0] |= variable("PASSWORD", VALUE)
        running.apply("owner", train)
        eventually(lambda: "RUNNING" in running.jobs().values(), "the pod")
        yield running


def pod_name(team):
    return team.call("owner", "GET", PODS).json()["items"][-1]["metadata"]["name"]


def test_a_pod_shows_each_user_what_its_job_would(team):
    pod = pod_name(team)
    eventually(lambda: team.call("owner", "GET", f"{PODS}/{pod}/log").text, "its output")
    watch = "?watch=1&resourceVersion=1&timeoutSeconds=1"
    for user, sees_pod, sees_value in [
        ("owner", True, True),
        ("inspector", True, True),
        ("teammate", True, False),
        ("stranger", False, False),
    ]:
        for path in [PODS, f"{PODS}/{pod}", PODS + watch, "/api/v1/pods"]:
            text = team.call(user, "GET", path).text
            assert ("PASSWORD" in text, VALUE in text) == (sees_pod, sees_value), (user, path)
        log = team.call(user, "GET", f"{PODS}/{pod}/log")
        assert (log.status_code, log.text == "output\n") == ((200, True) if sees_pod else (403, False))
        events = team.call(user, "GET", f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={pod}")
        assert bool(events.json()["items"]) == sees_pod


def test_an_access_review_foretells_what_the_call_does(team):
    pod = pod_name(team)
    calls = [
        ("get", "pods", pod, "GET", f"{PODS}/{pod}", None),
        ("delete", "pods", pod, "DELETE", f"{PODS}/{pod}?dryRun=All", None),
        ("delete", "jobs", "train", "DELETE", f"{JOBS}/train?dryRun=All", None),
        ("create", "jobs", "", "POST", f"{JOBS}?dryRun=All", job("new", labels={"muster/queue": "team"})),
        ("list", "clusterqueues", "", "GET", "/apis/kueue.x-k8s.io/v1beta2/clusterqueues", None),
    ]
    allowed = {}
    for user in ["operator", "owner", "teammate", "watcher", "stranger"]:
        for verb, resource, name, *call in calls:
            group = call[1].split("/")[2] if call[1].startswith("/apis") else ""
            asked = {"verb": verb, "group": group, "resource": resource, "name": name, "namespace": "default"}
            path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
            review = team.call(user, "POST", path, {"spec": {"resourceAttributes": asked}}).json()
            assert review["status"]["allowed"] == team.call(user, *call).ok, (user, asked)
            allowed[user] = allowed.get(user, "") + "ny"[review["status"]["allowed"]]
    assert allowed == {
        "operator": "yyyyy",
        "owner": "yyyyn",
        "teammate": "ynnyn",
        "watcher": "ynnny",
        "stranger": "nnnnn",
    }
    assert set(team.jobs().values()) == {"RUNNING"}


def test_a_tenant_reads_classes_but_not_namespaces_and_changes_neither(team):
    classes, namespaces = "/apis/scheduling.k8s.io/v1/priorityclasses", "/api/v1/namespaces"
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}
    bare = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "lab"}}
    labelled = bare | {"metadata": {"name": "lab", "labels": {"project": VALUE}}}
    for path, body, name in [(classes, high, "high"), (namespaces, labelled, "lab")]:
        assert team.call("owner", "POST", path, body).status_code == 403
        assert team.call("operator", "POST", path, body).ok
        assert team.call("owner", "DELETE", f"{path}/{name}").status_code == 403
    assert team.call("stranger", "GET", f"{classes}/high").json()["value"] == 9

    assert "unchanged" in team.apply("owner", bare)
    assert VALUE in team.call("operator", "GET", f"{namespaces}/lab").text
    seen = team.call("owner", "GET", f"{namespaces}/lab")
    assert seen.ok and VALUE not in seen.text + team.call("owner", "GET", namespaces).text


def test_a_service_is_hidden_from_a_stranger_and_deleted_only_by_its_owner(team):
    spec = {"selector": {"job-name": "train"}, "ports": [{"port": 80}]}
    team.apply("owner", manifest("v1", "Service", "peers", spec, labels={"muster/queue": "team"}))
    services = "/api/v1/namespaces/default/services"
    assert team.call("stranger", "GET", services).json()["items"] == []
    assert not team.call("stranger", "GET", f"{services}/peers").ok
    deleted = [team.call(user, "DELETE", f"{services}/peers").ok for user in ("stranger", "teammate", "owner")]
    assert deleted == [False, False, True]
