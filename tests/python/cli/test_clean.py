import pytest

from proveout import Client
from tests.support.pseudo_terminal import OnTerminal


@pytest.fixture
def stored(echo):
    """Two attempts that are current, and two that they replaced. Calling it counts what is left."""
    with Client(echo.root) as client:
        for _ in range(2):
            client.wait(client.start(force=True))

    def count():
        with Client(echo.root) as client:
            return len(list(client.attempts(history=True)))

    return count


def test_only_replaced_results_go_by_default(echo, stored):
    assert echo.cli("clean", "--dry-run").stdout.startswith("Would delete 2 attempts")
    assert echo.cli("clean", "--older-than", "1d").stdout.startswith("Nothing to delete")
    assert stored() == 4
    assert echo.cli("clean").stdout.startswith("Deleted 2 attempts")
    assert echo.run().result["counts"]["reused"] == 2


def test_current_results_need_yes_away_from_a_terminal(echo, stored):
    refused = echo.cli("clean", "--all")
    assert refused.code == 2
    assert "2 current results" in refused.stderr
    assert stored() == 4
    assert echo.cli("clean", "--all", "--yes").code == 0
    assert stored() == 0


def test_a_terminal_is_asked(echo, stored):
    for answer, code, left in [("\n", 1, 4), ("y\n", 0, 0)]:
        with OnTerminal(echo, "clean", "--all") as terminal:
            terminal.wait_for("[y/N]")
            terminal.type(answer)
            assert terminal.finish() == code
        assert stored() == left


def test_cleaning_makes_no_store(project):
    assert project.cli("clean").stdout.startswith("Nothing to delete")
    assert list(project.root.iterdir()) == []
