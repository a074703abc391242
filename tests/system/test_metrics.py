"""/metrics, the dashboard and the alert rules, and the log's format."""

import json
import re
import subprocess

import yaml

from harness import ROOT, Server, command_job, submit
from machine import scrape
from rig import eventually

MONITORING = ROOT / "deploy" / "monitoring"
DASHBOARD = (MONITORING / "dashboard.json").read_text()
RULES = (MONITORING / "alerts.yaml").read_text()
AWKWARD = 'a "queue"\\\n{}'


def promtool(*words, **options):
    done = subprocess.run([ROOT / "target" / "promtool", *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def names(text):
    return set(re.findall(r"\bmuster_\w+", text))


def test_promtool_accepts_the_metrics_and_each_that_is_used_exists(tmp_path, log):
    with Server(tmp_path, log, "--resource", "cpu=2", command="up") as server:
        server.run("queue", "create", AWKWARD)
        greedy = command_job("sleep", "600", cpu="1", priorityClassName="armada-preemptible")
        submit(server, *[greedy] * 3, queue=AWKWARD)
        eventually(lambda: len(server.json("jobs", "--state", "running")) == 2, "two jobs to run")
        server.wait_for(submit(server, greedy)[0], "running")
        with server.rest("POST", "/v1/job-set/default/set", {"watch": True}, stream=True):
            awkward = r'queue="a \"queue\"\\\n{}"'
            expected = {
                f"muster_queue_queued_jobs{{{awkward}}}": 1,
                'muster_queue_share_ratio{pool="default",queue="default"}': 0.5,
                f'muster_queue_fair_share_ratio{{pool="default",{awkward}}}': 0.5,
                'muster_resource_allocated{pool="default",executor="local",resource="cpu"}': 2,
                'muster_preemptions_total{reason="fair_share"}': 1,
                'muster_executors{state="live"}': 1,
                "muster_job_wait_seconds_count": 3,
                "muster_jobs_finished_total": 1,
                "muster_watchers": 1,
                "muster_log_up": 1,
                "muster_ingest_lag_records": 0,
            }
            eventually(lambda: not expected.items() - scrape(server).items(), f"the figures, of {scrape(server)}")
        promtool("check", "metrics", input=server.rest("GET", "/metrics").text)
        figures = scrape(server)
        assert all(figures[f"muster_{name}_seconds_count"] > 0 for name in ["append", "round", "ingest_delay"])
        assert figures["muster_job_wait_seconds_sum"] < 300
        served = {series.split("{")[0] for series in figures}
        assert len(names(DASHBOARD)) > 20 and not (names(DASHBOARD) | names(RULES)) - served
        families = {re.sub("_(bucket|sum|count)$", "", name) for name in served}
        assert not families - names((ROOT / "docs" / "reference" / "metrics.md").read_text())


def test_series_by_queue_are_bounded_and_end_with_their_queue(up):
    queues = [{"name": f"queue-{index}", "priorityFactor": 1} for index in range(250)]
    assert up.rest("POST", "/v1/batched/create_queues", {"queues": queues}).ok
    up.run("queue", "cordon", "queue-99")
    submit(up, command_job("true"), queue="queue-99")

    def depths():
        return {name: value for name, value in scrape(up).items() if name.startswith("muster_queue_queued_jobs")}

    eventually(lambda: depths().get('muster_queue_queued_jobs{queue="queue-99"}') == 1, "the busiest queue")
    assert len(depths()) == 201 and 'muster_queue_queued_jobs{queue="queue-0"}' in depths()
    up.run("queue", "delete", "queue-0")
    eventually(lambda: 'muster_queue_queued_jobs{queue="queue-0"}' not in depths(), "the series to end")


def test_promtool_accepts_the_dashboards_queries(tmp_path):
    queries = [target["expr"] for panel in json.loads(DASHBOARD)["panels"] for target in panel.get("targets", [])]
    rules = [{"record": f"q{index}", "expr": it.replace("$__rate_interval", "1m")} for index, it in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules", MONITORING / "alerts.yaml")


def test_each_alert_fires_on_its_trouble_and_not_without(tmp_path):
    # By series: its values for 70 minutes in a cell that is well, and in one that is not.
    series = {
        "up{}": ("1x70", "0x70"),
        "muster_log_up{}": ("1x70", "0x70"),
        "muster_append_failures_total{}": ("3x70", "0+1x70"),
        "muster_ingest_lag_records{}": ("0x68 5000 0", "5000x70"),
        'muster_round_seconds_bucket{le="1"}': ("0+10x70", "0+1x70"),
        'muster_round_seconds_bucket{le="2.5"}': ("0+10x70", "0+10x70"),
        'muster_round_seconds_bucket{le="+Inf"}': ("0+10x70", "0+10x70"),
        'muster_jobs{state="queued"}': ("9x70", "9x70"),
        "muster_placements_total{}": ("4x70", "4x70"),
        'muster_queue_leased_jobs{queue="q"}': ("4x70", "0x70"),
        'muster_queue_queued_jobs{queue="q"}': ("9x70", "9x70"),
        'muster_queue_share_ratio{pool="p",queue="q"}': ("0.4x70", "0x70"),
        'muster_queue_fair_share_ratio{pool="p",queue="q"}': ("0.5x70", "0.5x70"),
        'muster_executors{state="silent"}': ("0x70", "1x70"),
        "muster_ready{}": ("1x70", "0x70"),
        'muster_role_replicas{role="intake"}': ("1x68 0 1", "0x70"),
        'muster_role_behind_seconds{role="intake"}': ("2x70", "0+60x70"),
        'muster_pruning_overdue_seconds{waits_for="publisher"}': ("0x70", "0+60x70"),
        "muster_recovering{}": ("0x70", "1x70"),
        "muster_log_clock_ahead_seconds{}": ("0.2x70", "-3600x70"),
        'muster_turned_away_total{cause="connections"}': ("5x70", "0+1x70"),
        "muster_retries_total{}": ("0+1x70", "0+60x70"),
        "muster_archive_failing{}": ("0x68 1 0", "1x70"),
        "muster_archive_behind_seconds{}": ("50x70", "0+60x70"),
        "muster_signing_failures_total{}": ("2x70", "0+12x70"),
        "muster_checkpoint_failures_total{}": ("0x70", "0+1x70"),
    }
    inputs = [
        {"series": name.replace("{", f'{{job="muster-{cell}",'), "values": values}
        for name, both in series.items()
        for cell, values in zip(["well", "ill"], both, strict=True)
    ]
    alerts = [rule["alert"] for rule in yaml.safe_load(RULES)["groups"][0]["rules"]]
    firing = {
        "expr": 'count by (alertname, job) (ALERTS{alertstate="firing"})',
        "eval_time": "70m",
        "exp_samples": [{"labels": f'{{alertname="{name}",job="muster-ill"}}', "value": 1} for name in alerts],
    }
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    (tmp_path / "test").write_text(json.dumps({"rule_files": [str(MONITORING / "alerts.yaml")], "tests": [test]}))
    promtool("test", "rules", tmp_path / "test")


def test_trends_add_up_and_outlast_a_restart_but_not_damage(up):
    def total(name):
        return sum(step.get(name, 0) for step in up.rest("GET", "/v1/muster/trends").json().get("steps", []))

    submit(up, *[command_job("true")] * 3, flags=["--wait"])
    eventually(lambda: total("finished") == 3, "a step")
    up.stop()
    up.start()
    assert [total(name) for name in ["submitted", "leased", "finished"]] == [3, 3, 3]
    up.stop()
    (up.data / "trends").write_bytes((up.data / "trends").read_bytes()[:-1] + b"\xff")
    up.start()
    assert total("submitted") == 0


def test_the_log_can_be_json(tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_LOG_LEVEL", "muster=debug")
    with Server(tmp_path, "embedded", "--log-format", "json") as server:
        server.rest("GET", "/v1/muster/whoami")
        lines = [json.loads(line) for line in server.errors().splitlines()]
    (call,) = (line for line in lines if line.get("rpc") == "/muster.v1.Cell/WhoAmI")
    assert (call["level"], call["user"]) == ("DEBUG", "anonymous") and call["timestamp"] and call["message"]
