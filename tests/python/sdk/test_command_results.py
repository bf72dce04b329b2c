import pytest

from proveout import CommandResult


@pytest.mark.parametrize(
    ("result", "truth"),
    [
        (CommandResult(exit_code=0), True),
        (CommandResult(exit_code=1, stdout="done"), False),
        (CommandResult(exit_code=0, timed_out=True), False),
    ],
)
def test_a_result_is_true_only_if_the_command_succeeded(result, truth):
    assert bool(result) is truth
