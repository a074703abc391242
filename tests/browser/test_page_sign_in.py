"""Signing in to the web page, and what it says when a sign-in or a permission is lost."""

import hashlib
import json

import pytest
from playwright.sync_api import expect

from harness import Server, command_job, muster, submit
from provider import AUDIENCE, Provider
from steps import button, enter, job_ids, region, visit
from usability import all_faults


def form(page):
    return page.get_by_role("dialog", name="Sign in to Muster")


def token_of(word, groups=()):
    return {"tokenHashes": [hashlib.sha256(word.encode()).hexdigest()], "groups": list(groups)}


class Guarded(Server):
    """It has an admin, a viewer of everything, and a reader who may watch the queue `shared` but not `secret`."""

    def __init__(self, folder):
        password = muster("auth", "hash-password", input="pässword\n").stdout.strip()
        self.tokens = {"admin": token_of("key", ["all"]), "viewer": token_of("look", ["viewers"])}
        self.auth = {
            "basicAuth": {"users": {"reader": {"passwordHash": password}}},
            "tokenAuth": {"users": self.tokens},
            "permissionGroupMapping": {
                "create_queue": ["all"],
                "submit_any_jobs": ["all"],
                "watch_all_events": ["all", "viewers"],
            },
        }
        self.auth_file = folder / "auth"
        self.save()
        (folder / "token").write_text("key")
        super().__init__(folder / "data", "embedded", "--auth", self.auth_file)
        self.client_flags = ["--token-file", folder / "token"]
        self.put_queue("create", "shared", watchers=["reader"])
        self.put_queue("create", "secret", watchers=[])
        self.shared, self.secret = (submit(self, command_job("true"), queue=name)[0] for name in ["shared", "secret"])

    def save(self):
        # The server reads the file again as it runs, and must not find half of it.
        draft = self.auth_file.with_suffix(".new")
        draft.write_text(json.dumps(self.auth))
        draft.replace(self.auth_file)

    def put_queue(self, verb, name, watchers):
        permissions = [{"subjects": [{"kind": "User", "name": user}], "verbs": ["watch"]} for user in watchers]
        queue = {"name": name, "permissions": permissions, "priorityFactor": 1}
        self.run("queue", verb, "--file", "-", input=json.dumps(queue))


@pytest.fixture
def guarded(tmp_path):
    with Guarded(tmp_path) as server:
        yield server


def test_a_reader_sees_one_queue_and_is_told_of_losing_it(guarded, page):
    visit(page, guarded, "jobs")
    page.get_by_label("User").fill("reader")
    expect(page.get_by_role("button", name="Go on as")).to_have_count(0)
    enter(page, "Password", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("password")
    assert not all_faults(page)
    enter(page, "Password", "pässword")
    expect(job_ids(page)).to_have_text([guarded.shared])
    expect(region(page, "Time")).to_have_count(0)
    page.get_by_label(f"Select job {guarded.shared}").check()
    button(page, "Cancel…").click()
    button(page, "Cancel 1 job").click()
    expect(page.get_by_role("alert")).to_contain_text("lacks the verb cancel")
    for view in [f"jobs/{guarded.secret}", "nodes"]:
        visit(page, guarded, view)
        expect(page.get_by_text("You may not see this")).to_be_visible()
    visit(page, guarded)
    expect(region(page, "Queues").locator("td.name")).to_have_text(["shared"])

    guarded.put_queue("update", "shared", watchers=[])
    expect(region(page, "Your access")).to_contain_text("You may no longer watch the queue shared")
    assert not all_faults(page)
    page.reload()
    expect(region(page, "Your access")).to_contain_text("If jobs are missing, ask their queue's owner")

    button(page, "Sign out").click()
    enter(page, "Token", "key")
    expect(region(page, "Queues").locator("td.name")).to_have_text(["secret", "shared", "default"])
    expect(region(page, "Your access")).to_have_count(0)


def test_a_lost_permission_and_a_withdrawn_token(guarded, page):
    visit(page, guarded, "jobs")
    enter(page, "Token", "look")
    expect(job_ids(page)).to_have_count(2)
    guarded.tokens["viewer"]["groups"] = []
    guarded.save()
    expect(region(page, "Your access")).to_contain_text("You have lost the permissions")
    expect(region(page, "Your access")).to_contain_text("watch_all_events")
    expect(job_ids(page)).to_have_count(0)

    button(page, "Submit a job").click()
    page.get_by_role("textbox", name="Command").fill("a long command")
    guarded.tokens["viewer"] = token_of("new", ["viewers"])
    guarded.save()
    expect(page.get_by_role("alert")).to_have_text("Your sign-in no longer holds: the token is not known")
    expect(page.get_by_role("textbox", name="Command")).to_be_hidden()
    page.keyboard.press("Escape")
    # A dialog's closing is announced with the next frame.
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    expect(form(page)).to_be_visible()
    enter(page, "Token", "new")
    expect(form(page)).to_have_count(0)
    expect(page.get_by_role("textbox", name="Command")).to_have_value("a long command")
    expect(job_ids(page)).to_have_count(2)

    # The next user gets nothing of what this one has typed.
    del guarded.tokens["viewer"]
    guarded.save()
    enter(page, "Token", "key")
    expect(page.get_by_role("banner")).to_contain_text("admin")
    expect(page.get_by_role("textbox", name="Command")).to_have_count(0)


def test_single_sign_on_fails_succeeds_and_expires(tmp_path, page):
    with Provider() as provider:
        provider.is_down = True
        auth = {"openIdAuth": {"providerUrl": provider.url, "clientId": AUDIENCE}, "anonymousAuth": True}
        (tmp_path / "auth").write_text(json.dumps(auth))
        with Server(tmp_path / "data", "embedded", "--auth", tmp_path / "auth") as server:
            here = f"http://{server.address}/#/jobs?owner=ada"
            page.goto(f"http://{server.address}/?code=browser&state=guessed")
            expect(form(page)).to_contain_text("did not begin in this tab")
            button(page, "Go on as anonymous").click()
            page.goto(here)
            button(page, "Sign in").click()
            expect(form(page)).to_contain_text("the server cannot reach the provider")

            provider.is_down = False
            provider.refusal = "error=access_denied&error_description=Not+on+the+team"
            button(page, "Use single sign-on").click()
            expect(page.get_by_role("alert")).to_have_text("The provider refused: Not on the team")
            expect(page).to_have_url(here)
            provider.refusal = "code=wrong"
            button(page, "Use single sign-on").click()
            expect(page.get_by_role("alert")).to_contain_text("gave no token for the code")
            provider.refusal = ""
            button(page, "Use single sign-on").click()
            expect(page.get_by_role("banner")).to_contain_text("authorization_code")
            expect(page).to_have_url(here)

            # The tab's token is swapped for one that the provider gave long ago, which saves waiting for the expiry.
            expired = f"Bearer {provider.token(sub='authorization_code', exp=1)}"
            page.evaluate("header => sessionStorage.setItem('muster.authorization', header)", expired)
            expect(page.get_by_role("alert")).to_contain_text("expired")
            button(page, "Use single sign-on").click()
            expect(page.get_by_role("banner")).to_contain_text("authorization_code")
            expect(page).to_have_url(here)

            stolen = {"code": "browser", "verifier": "guessed", "redirectUri": ""}
            assert [server.rest("POST", "/ui/sign-in", body).status_code for body in [stolen, {}]] == [401, 400]
