"""Verdicts, outcomes and counts in the reader's language. JSON keeps the English words."""

import time
from collections.abc import Mapping

from proveout._json.attempts import VERDICT_NAMES
from proveout_common.text.i18n import N_, _, ngettext
from proveout_protos.model_pb2 import Attempt

_WORDS = {
    N_("passed"),
    N_("failed"),
    N_("errored"),
    N_("skipped"),
    N_("completed"),
    N_("waiting"),
    N_("rejected"),
    N_("added"),
    N_("modified"),
    N_("deleted"),
}
_COUNTS = {
    "passed": N_("{count} passed"),
    "failed": N_("{count} failed"),
    "errored": N_("{count} errored"),
    "skipped": N_("{count} skipped"),
    "unavailable": N_("{count} unavailable"),
    None: N_("{count} not judged"),
}


def word(name: str | None) -> str:
    return _(name) if name in _WORDS else _("never ended")


def verdict_of(attempt: Attempt) -> str:
    return VERDICT_NAMES.get(attempt.verdict, "errored")


def tally(counts: Mapping[str | None, int]) -> str:
    return _(", ").join(
        _(text).format(count=f"{counts[name]:,}") for name, text in _COUNTS.items() if counts.get(name)
    )


def attempts_counted(count: int) -> str:
    return ngettext("{count} attempt", "{count} attempts", count).format(count=f"{count:,}")


def turn_name(index: int) -> str:
    return _("turn {number}").format(number=index)


def moment(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_time))
