import re
import shutil
import subprocess
import sys

import pytest

from tests.support.project import wait_until
from tests.support.pseudo_terminal import OnTerminal


def test_the_dashboard_follows_a_resize_and_gives_way_to_the_summary(slow):
    with OnTerminal(slow, "run", columns=160) as terminal:
        terminal.wait_for("2/3")
        terminal.wait_for("thinking hard")
        assert re.search(r"slow/waits +agent.run +\d+s +thinking hard", terminal.text)
        assert "$0.50" in terminal.text

        terminal.resize(60)
        terminal.wait_for(lambda: any(len(line) == 59 and "2/3" in line for line in terminal.lines))
        slow.write("release", "")
        assert terminal.finish() == 1

    assert re.search(r"✗ @\w+ +echo +quick/bad", terminal.text)
    assert re.search(r"echo +66.7%", terminal.text)
    assert not re.search("2/3|thinking hard|noise", terminal.text)
    assert "proveout show" in terminal.lines[-1]
    assert "\x1b[31m" in terminal.written
    assert not terminal.cursor_hidden


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_frames_do_not_pile_up_in_tmux_after_it_narrows(slow, tmp_path_factory):
    server = ["tmux", "-u", "-f", "/dev/null", "-S", tmp_path_factory.mktemp("tmux") / "socket"]

    def tmux(*words):
        options = {"cwd": slow.root, "env": slow.env, "encoding": "utf-8", "stdout": subprocess.PIPE}
        return subprocess.run([*server, *words], check=True, **options).stdout

    def everything():
        return tmux("capture-pane", "-p", "-S", "-")

    command = [sys.executable, "-m", "proveout", "run", "echo", "slow", "--runs", "10"]
    tmux("new-session", "-d", "-x", "120", "-y", "18", *command)
    try:
        wait_until(lambda: "thinking hard" in everything())
        tmux("resize-window", "-x", "40")
        clocks = set()

        def three_seconds_are_drawn():
            clocks.update(re.findall(r"^\S slow/waits +agent.run +(\d+)s$", everything(), re.M))
            return len(clocks) > 3

        wait_until(three_seconds_are_drawn)
        # The re-wrapped frame's top has gone into the history, where nothing can erase it.
        assert everything().count("10 running") <= 2
    finally:
        tmux("kill-server")


def test_ctrl_c_ends_with_the_partial_summary(slow):
    with OnTerminal(slow, "run") as terminal:
        terminal.wait_for("2/3")
        terminal.type("\x03")
        assert terminal.finish() == 130

    assert re.search("Interrupted after .* 1 passed · 1 failed", terminal.text)
    assert not re.search(r"\^C|Traceback|2/3", terminal.text)
    assert not terminal.cursor_hidden


def test_a_second_ctrl_c_exits_at_once_and_gives_the_terminal_back(slow):
    source = (slow.root / "experiments/echo.py").read_text()
    slow.write(
        "experiments/echo.py", source.replace("agent=echo", "agent=echo, teardown=lambda: asyncio.sleep(600)")
    )
    with OnTerminal(slow, "run") as terminal:
        terminal.wait_for("2/3")
        terminal.type("\x03")
        terminal.wait_for("Ctrl+C again exits at once")
        terminal.type("\x03")
        assert terminal.finish() == 130

    assert not re.search("Interrupted after|Ctrl", terminal.text)
    assert not terminal.cursor_hidden


def test_closing_the_terminal_interrupts_the_run(slow):
    with OnTerminal(slow, "run") as terminal:
        terminal.wait_for("2/3")
        terminal.hang_up()
    wait_until(lambda: terminal.process.poll() is not None)
    assert terminal.process.returncode == 130


@pytest.mark.parametrize(
    ("env", "present", "absent"),
    [
        ({"NO_COLOR": "1"}, "━", r"\x1b\[[0-9;]*m"),
        ({"TERM": "dumb"}, "✗", r"\x1b"),
        ({"PYTHONIOENCODING": "latin-1"}, "===", r"[^\x00-\x7f]|\\u"),
        ({"CI": "1"}, "failed @", r"\x1b"),
    ],
    ids=["no-colour", "dumb", "latin-1", "ci"],
)
def test_a_terminal_gets_only_what_it_can_show(slow, env, present, absent):
    with OnTerminal(slow, "run", env=env) as terminal:
        terminal.wait_for(present)
        slow.write("release", "")
        assert terminal.finish() == 1
    assert not re.search(absent, terminal.written)
