"""Histories, usage and exports show a caller their own jobs and their queues', and nothing of other teams."""

import json

from harness import command_job, submit
from rig import eventually
from team import Team, as_user


def test_the_past_is_limited_to_what_the_caller_may_see(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"priorityClasses": {"urgent": {"priority": 2000}}}))
    with Team(tmp_path, "embedded", "--config", tmp_path / "config.json") as team:
        entry = {"subjects": [{"kind": "User", "name": "stranger"}], "verbs": ["submit"]}
        queue = {"name": "elsewhere", "priorityFactor": 1, "userOwners": ["operator"], "permissions": [entry]}
        team.cli("operator", "queue", "create", "--file", "-", input=json.dumps(queue))
        team.executor("east", "east")
        low = command_job("sleep", "600", cpu="4", priorityClassName="armada-preemptible")
        victim = team.reaches(team.submit("owner", low, "hush"), "RUNNING")
        urgent = command_job("sleep", "0.05", cpu="4", priorityClassName="urgent")
        (own,) = submit(team, urgent, queue="elsewhere", **as_user("stranger"))

        def actions(user, *subject):
            return [line["action"] for line in team.json("history", *subject, **as_user(user))]

        eventually(lambda: "succeeded" in actions("stranger", "job", own), "the urgent job")
        assert actions("stranger", "job", own)[:3] == ["submitted", "preempted", "leased"]
        assert actions("teammate", "job", victim)[-1] == "preempted"
        assert actions("teammate", "user", "owner") == actions("owner", "job", victim)

        def seen_by(user):
            text = "".join(team.cli(user, "history", "user", name) for name in ["owner", "stranger", "operator"])
            text += team.cli(user, "history", "job", own, status=(0, 1))
            text += team.cli(user, "usage", "--by", "job-set,user")
            text += team.call(user, "GET", "/v1/muster/history").text
            for what in ["jobs", "runs", "events"]:
                team.cli(user, "export", what, tmp_path / "out.jsonl")
                text += (tmp_path / "out.jsonl").read_text()
            return {
                word for word in [victim, "hush", '"team"', "maxRetries", "node-added", "elsewhere"] if word in text
            }

        assert seen_by("stranger") == {"elsewhere"}
        assert seen_by("teammate") == {victim, "hush", '"team"'}
        assert len(seen_by("watcher")) == 6
        assert "only your own jobs" in team.cli("stranger", "usage")
        for subject in [("job", victim), ("queue", "team"), ("job-set", "team", "hush"), ("node", "n")]:
            assert victim not in team.cli("stranger", "history", *subject, status=1).replace(f"job {victim} nor", "")
        assert team.call("stranger", "GET", "/v1/muster/history", params={"queue": "team"}).status_code == 403
        assert team.cli("stranger", "history", "job", victim[:4]) == team.cli("stranger", "history", "job", own)
