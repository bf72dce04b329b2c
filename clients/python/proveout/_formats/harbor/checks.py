"""Turns a task's rewards into checks."""

import json

from proveout._formats.harbor.task import Rewards, Step
from proveout._sdk.checks import CheckBook
from proveout._sdk.errors import AttemptError
from proveout._sdk.wire import wire_text
from proveout_common.matching.findings import reaches
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Check, SourceLine


class RewardChecks:
    def __init__(self, book: CheckBook, source: SourceLine) -> None:
        self._book = book
        self._source = source

    def measure_step(self, step: Step, rewards: Rewards) -> None:
        with self._book.group(step.name):
            self._add_all(rewards, {})

    def stopped_after(self, step: Step, rewards: Rewards) -> None:
        """The mean of the steps that ran may still be full, though the task was left undone."""
        expected, seen = f"at least {_json(step.min_reward)}", _json(rewards)
        with self._book.group(step.name):
            self._add(Check(name="min_reward", expected=expected, seen=seen, score=0, points=0))

    def decide(self, rewards: Rewards, least: Rewards | None) -> None:
        """By default `reward` must reach 1 or, if there is none of that name, all of them must."""
        least = least or dict.fromkeys(["reward"] if "reward" in rewards or not rewards else rewards, 1.0)
        if missing := [name for name in least if name not in rewards]:
            message = N_("The task's tests gave no reward named {name}. They gave {rewards}.")
            raise AttemptError("reward-missing", message.format(name=missing[0], rewards=_json(rewards)))
        self._add_all(rewards, least)

    def _add_all(self, rewards: Rewards, least: Rewards) -> None:
        for name, value in rewards.items():
            bar = least.get(name)
            check = Check(name=wire_text(name), seen=repr(value), points=bar is not None)
            check.expected = "a reward" if bar is None else f"a reward of at least {bar:g}"
            if 0 <= value <= 1 and 0 <= (bar or 0) <= 1:
                check.score, check.threshold, check.measurement = value, bar or 0, True
            else:
                # A score lies between 0 and 1, and a reward need not.
                check.score = bar is None or reaches(value, bar)
            self._add(check)

    def _add(self, check: Check) -> None:
        self._book.add(check, self._source)


def _json(rewards: Rewards) -> str:
    return json.dumps(dict(rewards))
