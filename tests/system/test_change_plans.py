"""Counting the jobs that an action would change, and then changing just those."""

from harness import command_job, submit
from team import Team, as_user


def test_ranges_take_the_rights_that_ids_take_and_bad_ones_change_nothing(tmp_path):
    with Team(tmp_path) as team:
        own = submit(team, *[command_job("true")] * 3, queue="team", **as_user("owner"))
        others = team.submit("teammate", command_job("true"))

        def post(route, **body):
            return team.call("owner", "POST", f"/v1/muster/jobs/{route}", body)

        plan = post("plan", action="CANCEL", queue="team").json()
        whole, single = {"first": own[0], "count": 3}, {"first": others, "count": 1}
        assert plan == {"jobs": 4, "ranges": [whole, single], "jobSets": [{"queue": "team", "name": "set", "jobs": 4}]}
        assert post("cancel", ranges=plan["ranges"]).status_code == 403
        for route, body, words in [
            ("cancel", {"ranges": [{**whole, "count": 4}]}, "has 1 to 3 jobs"),
            ("cancel", {"ranges": [{"first": own[0]}]}, "and not 0"),
            ("cancel", {"ranges": [whole, {"first": own[2], "count": 1}]}, "in two of the ranges"),
            ("cancel", {"ranges": [whole, {"first": "0" * 26, "count": 1}]}, "could not find job"),
            ("cancel", {"ranges": [whole], "ids": own}, "take the place of"),
            ("plan", {"queue": "team"}, "name the action"),
            ("plan", {"action": "HOLD", "ids": own, "states": ["QUEUED"]}, "take the place of"),
            ("plan", {"action": "HOLD", "filter": {"array": own[0]}}, "not the full id of an array"),
        ]:
            assert words in post(route, **body).json()["message"], body
        assert set(team.jobs().values()) == {"QUEUED"}

        assert post("cancel", ranges=[{"first": own[1], "count": 2}]).json() == {"changed": 2}
        assert list(team.jobs().values()) == ["QUEUED", "CANCELLED", "CANCELLED", "QUEUED"]
        # Jobs that a user has cancelled run again only for whoever asks for those.
        assert [post("plan", action="RERUN", states=it).json().get("jobs") for it in [[], ["CANCELLED"]]] == [None, 2]
        assert post("plan", action="RERUN", ids=[*own, own[1]]).json()["jobs"] == 2
