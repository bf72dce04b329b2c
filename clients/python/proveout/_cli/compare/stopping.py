"""Where a paired run stopped, and what that saved, in sentences."""

from collections.abc import Iterator

from proveout._json.values import known
from proveout_common.text.display import money, percent
from proveout_common.text.i18n import _
from proveout_protos.runner_pb2 import CompareResponse, Stopping


def ending(stopping: Stopping) -> Iterator[str]:
    figures = {"taken": f"{stopping.taken:,}", "evals": f"{stopping.evals:,}", "seed": stopping.options.seed}
    if stopping.decided:
        yield _("The answer came after {taken} of {evals} evals, in the order of seed {seed}.").format(
            **figures
        )
        yield _saving(stopping)
    elif stopping.taken < stopping.evals:
        yield _(
            "The run was cut short after {taken} of {evals} evals, in the order of seed {seed}. "
            "The same command goes on from there."
        ).format(**figures)
    else:
        yield _("The evals ran out before there was an answer, so nothing was saved.")


def cautions(comparison: CompareResponse) -> Iterator[str]:
    low, high = comparison.interval or (0, 0)
    if comparison.stopping.decided and low * high > 0:
        yield _("A run that stops at its answer tends to overstate the difference. Go by the interval.")


def _saving(stopping: Stopping) -> str:
    if not stopping.saved:
        return _("Nothing was saved: the other attempts were stored or under way already.")
    if (dollars := known(stopping, "saved_cost")) is None:
        text = _("That saved {saved} of {attempts} attempts ({share}), whose cost is unknown.")
    else:
        text = _("That saved {saved} of {attempts} attempts ({share}), or about {amount}.")
    return text.format(
        saved=f"{stopping.saved:,}",
        attempts=f"{stopping.attempts:,}",
        share=percent(stopping.saved / stopping.attempts),
        amount=money(dollars, stopping.cost_is_partial),
    )
