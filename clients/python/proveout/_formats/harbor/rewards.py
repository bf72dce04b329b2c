"""A task's rewards: read from its reward file, combined over steps, and turned into checks."""

import functools
import json
import math
from collections.abc import Sequence

from proveout._formats.harbor.task import Rewards, Step
from proveout._sdk.checks import CheckBook
from proveout._sdk.errors import AttemptError
from proveout._sdk.wire import wire_text
from proveout_common.matching.findings import reaches
from proveout_common.matching.previews import preview
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Check, SourceLine

LARGEST_FILE = 64 * 1024


def parse_rewards(file: str, text: str) -> Rewards:
    if len(text.encode(errors="replace")) > LARGEST_FILE:
        message = N_("The task's tests wrote more than the limit of 64 KiB to {file}.")
        raise AttemptError("reward-unreadable", message.format(file=file))
    text = text.removeprefix("\ufeff")
    try:
        found = json.loads(text) if file == "reward.json" else {"reward": float(text)}
        # A boolean is a number to Harbor.
        if isinstance(found, dict) and all(map(math.isfinite, found.values())):
            return {name: float(value) for name, value in found.items()}
    except (TypeError, ValueError, OverflowError, RecursionError):
        pass
    message = N_(
        "The task's tests wrote {content} to {file}. "
        "reward.txt must hold one finite number, and reward.json an object of them."
    )
    raise AttemptError("reward-unreadable", message.format(content=preview(text), file=file))


def mean_rewards(steps: Sequence[Rewards]) -> Rewards:
    """The mean of each reward over the steps. A name that a step lacks counts as 0 there."""
    names = dict.fromkeys(name for rewards in steps for name in rewards)
    return {name: sum(rewards.get(name, 0.0) for rewards in steps) / len(steps) for name in names}


def falls_short(rewards: Rewards, least: Rewards) -> bool:
    return any(rewards.get(name, -math.inf) < value for name, value in least.items())


class RewardChecks:
    def __init__(self, book: CheckBook, source: SourceLine) -> None:
        self._book = book
        self._add = functools.partial(book.add, source=source)

    def measure_step(self, step: Step, rewards: Rewards) -> None:
        with self._book.group(step.name):
            self._add_all(rewards, {})

    def stopped_after(self, step: Step, rewards: Rewards) -> None:
        """Fails a task that stopped early, since the mean of the steps that ran may still be full."""
        expected, seen = f"at least {_json(step.min_reward)}", _json(rewards)
        with self._book.group(step.name):
            self._add(Check(name="min_reward", expected=expected, seen=seen, score=0, points=0))

    def decide(self, rewards: Rewards, least: Rewards | None) -> None:
        """Adds the checks that decide the verdict. By default `reward` must reach 1 or, without it, all."""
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


def _json(rewards: Rewards) -> str:
    return json.dumps(dict(rewards))
