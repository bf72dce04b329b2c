"""Reads reward files, and combines the rewards of steps."""

import json
import math
from collections.abc import Sequence

from proveout._formats.harbor.task import Rewards
from proveout._sdk.errors import AttemptError
from proveout_common.matching.previews import preview
from proveout_common.text.i18n import N_

LARGEST_FILE = 64 * 1024


def parse_rewards(file: str, text: str) -> Rewards:
    if len(text.encode(errors="replace")) > LARGEST_FILE:
        message = N_("The task's tests wrote more than the limit of 64 KiB to {file}.")
        raise AttemptError("reward-unreadable", message.format(file=file))
    text = text.removeprefix("\ufeff")
    try:
        found = json.loads(text) if file == "reward.json" else {"reward": float(text)}
        # A boolean is a number to Harbor.
        if isinstance(found, dict) and all(_is_finite(value) for value in found.values()):
            return {name: float(value) for name, value in found.items()}
    except (ValueError, OverflowError, RecursionError):
        pass
    message = N_(
        "The task's tests wrote {content} to {file}. "
        "reward.txt must hold one finite number, and reward.json an object of them."
    )
    raise AttemptError("reward-unreadable", message.format(content=preview(text), file=file))


def mean_rewards(steps: Sequence[Rewards]) -> Rewards:
    """A name that a step lacks counts as 0 there."""
    names = dict.fromkeys(name for rewards in steps for name in rewards)
    return {name: sum(rewards.get(name, 0.0) for rewards in steps) / len(steps) for name in names}


def falls_short(rewards: Rewards, least: Rewards) -> bool:
    return any(rewards.get(name, -math.inf) < value for name, value in least.items())


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
