"""The one port, and the limits behind it."""

import grpc
import pytest

import wire
from harness import Server, muster
from rig import JobSet, container, job


def get(server, path, **headers):
    return server.rest("GET", path, headers=headers)


def refusal(attempt):
    with pytest.raises(grpc.RpcError) as caught:
        attempt()
    return caught.value.code().name, caught.value.details()


def test_health_and_metrics(up):
    up.run("run", "true")
    assert get(up, "/health").status_code == 204
    assert "muster_jobs_submitted_total 1\n" in get(up, "/metrics").text
    assert get(up, "/absent").status_code == 404
    channel = grpc.insecure_channel(up.address, [("grpc.enable_http_proxy", 0)])
    serving = b"\x08\x01"
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == serving
    assert channel.unary_unary("/api.Submit/Health")(b"", compression=grpc.Compression.Gzip) == serving
    assert refusal(lambda: channel.unary_unary("/api.Absent/Call")(b""))[0] == "UNIMPLEMENTED"


def test_pages_of_other_origins_are_refused(up):
    assert get(up, "/health", Origin=f"http://{up.address}").status_code == 204
    assert get(up, "/health", Host="localhost:1").status_code == 204
    for headers in [{"Origin": "http://example.com"}, {"Origin": "null"}, {"Host": "example.com"}]:
        assert get(up, "/health", **headers).status_code == 403


def test_listening_beyond_loopback_takes_a_waiver(tmp_path):
    assert "--allow-unauthenticated" in muster("serve", "--listen", "0.0.0.0:0", "--data", tmp_path, status=1).stderr


def test_a_request_past_a_limit_is_refused_by_name_and_leaves_no_job(tmp_path, log):
    with Server(tmp_path, log) as server:
        server.run("queue", "create", "q")
        jobs = JobSet(wire.Connection(server.address), "q")

        def large(count):
            return [job(pod={"containers": [container(args=[f"{index:060000}"])]}) for index in range(count)]

        for attempt, cause in [
            (lambda: jobs.submit(*large(150)), "the limit is 8388608"),
            (lambda: jobs.submit(*[{}] * 100_001), "the limit is 100000"),
            (lambda: JobSet(jobs.call, "q", "a\0b").submit(job()), "zero byte"),
            (lambda: list(jobs.stream(from_message_id="nonsense")), "not an event id"),
        ]:
            code, details = refusal(attempt)
            assert code == "INVALID_ARGUMENT" and cause in details
        assert server.json("jobs") == []
        assert len(jobs.submit(*large(130))) == 130


def test_roles_can_run_on_separate_replicas(tmp_path):
    with Server(tmp_path / "api", "kafka", "--roles", "api") as api:
        with Server(tmp_path / "rest", api.storage[3], "--roles", "scheduler,executor-api") as rest:
            rest.spawn("executor", "local", "--data", tmp_path / "executor")
            assert api.run("run", "echo", "relayed").stdout == "relayed\n"
            assert muster("--server", f"{rest.address},{api.address}", "run", "echo", "both").stdout == "both\n"
            assert "does not have that service" in rest.run("jobs", status=1).stderr


def test_only_listed_origins_get_cors_headers(tmp_path):
    with Server(tmp_path, "embedded", "--cors-origin", "https://Portal.example/") as server:
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        listed = server.rest("OPTIONS", "/v1/queue", headers={"Origin": "https://portal.example", **asking})
        assert listed.headers["Access-Control-Allow-Origin"] == "https://portal.example"
        queue = {"name": "q", "priorityFactor": 1}
        assert server.rest("POST", "/v1/queue", queue, headers={"Origin": "https://other.example"}).status_code == 403
        assert [each["name"] for each in server.json("queue", "list")] == ["default"]
        assert server.rest("POST", "/v1/queue", queue, headers={"Origin": "https://portal.example"}).status_code == 200
    assert "not an origin" in muster("serve", "--listen", "127.0.0.1:0", "--cors-origin", "*", status=1).stderr
