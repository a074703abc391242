"""`muster top`, on a terminal and in a pipe."""

import os
import pty
import re
import signal
import termios

from harness import Server, command_job, submit
from rig import eventually


def read_until(terminal, pattern):
    """Gives the first whole screen that matches."""
    text = ""
    while not (found := [screen for screen in text.split("\x1b[0J")[1:-1] if re.search(pattern, screen)]):
        text += os.read(terminal, 65536).decode(errors="ignore")
    return found[0]


def test_the_view_follows_the_cell_fits_the_terminal_and_says_when_it_is_out_of_date(tmp_path):
    with Server(tmp_path / "data", "embedded", "--resource", "cpu=2", command="up") as server:
        for number in range(20):
            server.run("queue", "create", f"idle-{number}")
        terminal, other_end = pty.openpty()
        termios.tcsetwinsize(terminal, (15, 100))
        top = server.spawn("top", "--interval", "100ms", stdout=other_end)
        os.close(other_end)
        read_until(terminal, r"ready +0 +0/2")
        jobs = submit(server, *[command_job("sleep", "600", cpu="1")] * 3, queue="idle-7")
        screen = read_until(terminal, r"(?s)idle-7 +open +1 +2 .*ready +2 +2/2")
        assert screen.count("\n") < 15 and re.search(r"and \d+ more", screen)
        server.process.send_signal(signal.SIGSTOP)
        try:
            read_until(terminal, "OUT OF DATE")
        finally:
            server.process.send_signal(signal.SIGCONT)
        server.run("cancel", *jobs)
        assert "OUT OF DATE" not in read_until(terminal, r"ready +0 +0/2")
        top.send_signal(signal.SIGINT)
        assert top.wait() == 0


def test_a_pipe_gets_one_view_with_a_large_fleet_by_its_executors(tmp_path):
    nodes = tmp_path / "nodes.yaml"
    nodes.write_text("nodes: [{name: n, count: 50, allocatable: {cpu: 4, memory: 1Gi}}]")
    with Server(tmp_path / "data") as server:
        server.run("queue", "create", "team")
        server.spawn("executor", "simulated", "--name", "far", "--nodes", nodes)
        eventually(lambda: re.search(r"far +default +50 +0 +0/200 +0/50", server.run("top").stdout), "the fleet")
        assert "team" in [queue["name"] for queue in server.json("top")[0]["queues"]]
