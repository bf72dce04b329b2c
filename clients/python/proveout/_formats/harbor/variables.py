"""Fills a task's variables from those of the host that the user passes to it."""

import os
import re
from collections.abc import Collection, Iterable, Mapping

from proveout._formats.harbor.task import TaskError
from proveout_common.text.i18n import N_

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


class HostVariables:
    """What one task gets of the host. `pass_env` is None while the user has not said."""

    def __init__(self, pass_env: Collection[str] | None) -> None:
        self.pass_env = pass_env
        # Those that it asked for and did not get. It must not run while there are any.
        self.withheld: set[str] = set()

    def filled(self, env: Mapping[str, str]) -> dict[str, str]:
        """Only a value that is wholly ${NAME} or ${NAME:-fallback} is replaced."""
        return {name: self._filled(value) for name, value in env.items()}

    def _filled(self, value: str) -> str:
        if not (template := _TEMPLATE.fullmatch(value)):
            return value
        name, fallback = template.groups()
        if name in (self.pass_env or ()):
            if (found := os.environ.get(name, fallback)) is None:
                message = N_("task.toml needs the variable {name}. Set it, or put it in .env.")
                raise TaskError(message.format(name=name))
            return found
        # Harbor would give it the host's value, so only the user may choose the fallback over that.
        if fallback is None or (self.pass_env is None and name in os.environ):
            self.withheld.add(name)
        return fallback or ""


def withheld_message(names: Iterable[str]) -> str:
    message = N_(
        "Harbor tasks ask for these variables of yours: {names}. A task can send away what it gets. "
        "Name those that it may have in harbor_tasks(pass_env=[...]), or exclude it."
    )
    return message.format(names=sorted(names))
