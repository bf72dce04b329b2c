import re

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
