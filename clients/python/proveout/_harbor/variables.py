"""Fills a task's variables from the host."""

import os
import re
from collections.abc import Mapping

from proveout._harbor.task import TaskError
from proveout_common.i18n import N_

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


def filled(env: Mapping[str, str]) -> dict[str, str]:
    """Only a value that is wholly ${NAME} or ${NAME:-fallback} is replaced."""
    return {name: _filled(value) for name, value in env.items()}


def _filled(value: str) -> str:
    if not (template := _TEMPLATE.fullmatch(value)):
        return value
    if (found := os.environ.get(template[1], template[2])) is None:
        message = N_("task.toml needs the variable {name}. Set it, or put it in .env.")
        raise TaskError(message.format(name=template[1]))
    return found
