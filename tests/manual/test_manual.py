"""The manual is true: its commands work and print what it shows, and its links lead somewhere.

Each `console` block of a page is run, in order, in one shell and against a server of the page's own. A line that starts
with `$` is a command, and `>` continues it. The other lines must appear in its output in that order, where `…` stands
for any text and columns may have any width. Blocks in other languages, such as `sh`, are not run.
"""

import contextlib
import os
import re
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import workflows
from harness import BINARY, ROOT, Server
from rig import eventually

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
GUIDES = sorted((ROOT / "docs" / "guides").rglob("*.md"))
NEXT_COMMAND = "--- next command ---"

# These pages tell their reader to start another server than a plain `muster up`.
SERVERS = {
    "server.md": ["serve", "embedded"],
    "security.md": ["serve", "embedded", "--auth", ROOT / "examples" / "auth.yaml"],
    "producing.md": ["up", "kafka", "--resource", "cpu=2"],
    "consuming.md": ["up", "kafka", "--resource", "cpu=2"],
}


@dataclass
class Example:
    command: str
    shown_lines: list[str] = field(default_factory=list)


def examples_in(page):
    examples = []
    for block in re.findall(r"^```console\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        for line in block.splitlines():
            if line.startswith("$ "):
                examples.append(Example(line[2:]))
            elif line.startswith("> "):
                examples[-1].command += "\n" + line[2:]
            else:
                examples[-1].shown_lines.append(line)
    return examples


def first_missing_line(shown_lines, output):
    remaining = (" ".join(line.split()) for line in output.splitlines())
    for shown in shown_lines:
        pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("…")))
        if not any(re.fullmatch(pattern, line) for line in remaining):
            return shown
    return None


def run_in_one_shell(commands, folder, server):
    """Returns the exit status, and the output of each command that ran."""
    script = "".join(f"{command}\necho; echo {NEXT_COMMAND}\n" for command in commands)
    script = script.replace("127.0.0.1:50051", server.address)
    script = script.replace("127.0.0.1:9092 muster", " ".join(server.storage[-1].removeprefix("kafka://").split("/")))
    (folder / "bin").mkdir()
    (folder / "bin" / "muster").symlink_to(Path(BINARY).resolve())
    (folder / "examples").symlink_to(ROOT / "examples")
    inherited = workflows.environment() if "snakemake" in script else os.environ
    path = f"{folder / 'bin'}:{inherited['PATH']}"
    environment = {**inherited, "PATH": path, "MUSTER_SERVER": server.address, "no_proxy": "127.0.0.1"}
    # Some pages leave an executor running in the background. Its output would keep a pipe open, so this is a file.
    with open(folder / "output", "w") as output:
        options = {"cwd": folder, "env": environment, "stdout": output, "stderr": output, "start_new_session": True}
        shell = subprocess.Popen(["bash", "-ec", script], stdin=subprocess.DEVNULL, **options)
    try:
        status = shell.wait(200)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
    return status, (folder / "output").read_text().split(NEXT_COMMAND)


@pytest.mark.parametrize("page", [page for page in PAGES if examples_in(page)], ids=lambda page: page.name)
def test_a_pages_commands_print_what_it_shows(page, tmp_path):
    command, log, *flags = SERVERS.get(page.name, ["up", "embedded", "--resource", "cpu=2"])
    examples = examples_in(page)
    with Server(tmp_path / "muster-data", log, *flags, command=command) as server:
        if command == "up":
            eventually(lambda: server.json("nodes"), "the executor to offer its node")
        status, outputs = run_in_one_shell([example.command for example in examples], tmp_path, server)
        assert status == 0, f"{examples[len(outputs) - 1].command} failed:\n{outputs[-1]}"
    for example, output in zip(examples, outputs[:-1], strict=True):
        assert first_missing_line(example.shown_lines, output) is None, f"{example.command} printed:\n{output}"


def test_shown_lines_must_all_appear_in_their_order():
    assert first_missing_line(["a   … c", "d"], "a b c\nother\nd") is None
    assert first_missing_line(["d", "a … c"], "a b c\nd") == "a … c"
    assert first_missing_line(["a b"], "a b c") == "a b"


def test_the_tutorial_and_every_guide_have_commands_that_are_run():
    # These guides need a cluster and a broker of their own. tests/executors and test_hosted_kafka.py follow them.
    without = [page.name for page in [ROOT / "docs" / "tutorial.md", *GUIDES] if not examples_in(page)]
    assert len(GUIDES) > 20 and sorted(without) == ["hosted.md", "kubernetes.md"]


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert not broken


def test_every_page_that_the_source_names_exists():
    patterns = ["crates/*/src/**/*.rs", "*/src/**/*.rs", "proto/**/*.proto", "tests/**/*.py", "scripts/*", "Makefile"]
    sources = [path for pattern in patterns for path in ROOT.glob(pattern)]
    named = {name for path in sources for name in re.findall(r"docs/[a-z/-]+\.md", path.read_text())}
    assert named and not [name for name in named if not (ROOT / name).exists()]
