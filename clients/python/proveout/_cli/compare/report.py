"""What a comparison says, in sentences and tables that a terminal and Markdown share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proveout._cli.output.cells import natural
from proveout._cli.output.wording import mixes_versions, part_words, with_errored
from proveout._json.comparison import cost_is_partial, is_flaky
from proveout._json.values import known
from proveout_common.results.shifts import (
    hangs_on_the_outage,
    lacks_a_graded_side,
    shift,
    tries,
    was_cut_short,
)
from proveout_common.text.display import money, percent, seconds
from proveout_common.text.i18n import _, ngettext
from proveout_protos.runner_pb2 import (
    FINDING_BETTER,
    FINDING_EQUIVALENT,
    FINDING_WORSE,
    CompareResponse,
    EvalOutcome,
    PairedEval,
    SideSummary,
    Stopping,
)

_MOST_ROWS = 15
_MOST_NAMES = 3
_MOST_PARTS = 8


# Makes a user's text, such as an id, safe to put among ours.
Quote = Callable[[str], str]


class Section(NamedTuple):
    """A table of evals under a title."""

    title: str
    # The first has the columns' titles.
    rows: list[list[str]]
    # What is said of those that have no row.
    rest: str


@dataclass(frozen=True)
class Report:
    """A comparison in words. `quote` makes a user's text safe in the layout that asks for them."""

    comparison: CompareResponse
    # A and B, as they were typed.
    names: Sequence[str]
    margin: float | None
    # None without a gate, or where the results do not settle it.
    regressed: bool | None

    @property
    def _stopped_early(self) -> bool:
        return self.comparison.a.stopped_early or self.comparison.b.stopped_early

    def headline(self, quote: Quote) -> str:
        if self.comparison.finding == FINDING_BETTER:
            text = _("{b} is better than {a}.")
        elif self.comparison.finding == FINDING_WORSE:
            text = _("{b} is worse than {a}.")
        elif self.comparison.finding == FINDING_EQUIVALENT:
            text = _("{b} is equivalent to {a}, within {margin} points.")
        elif hangs_on_the_outage(self.comparison):
            text = _(
                "There is no verdict on {b} against {a}: errors that are not the agent's could decide it."
            )
        else:
            text = _("It is unclear whether {b} is better or worse than {a}.")
        margin = f"{self.comparison.stopping.options.margin * 100:g}"
        return text.format(a=quote(self.names[0]), b=quote(self.names[1]), margin=margin)

    def estimate(self) -> str:
        comparison, count = self.comparison, len(self.comparison.pairs)
        if not count and comparison.HasField("stopping"):
            return _("No eval has a verdict to compare.")
        if not count:
            return _("The two sides have no eval in common.")
        if comparison.a.summary.has_refusals or comparison.b.summary.has_refusals:
            return _("A regrade refused attempts, so there is no estimate until they are run again.")
        if lacks_a_graded_side(comparison):
            return _("A side has no attempt that passed or failed, so there is no estimate.")
        if not comparison.interval:
            return _("Early exit cut sampling short, so there is no estimate.")
        low, high = map(_points, comparison.interval)
        stderr = known(comparison, "stderr")
        if comparison.HasField("stopping") or self._stopped_early:
            text = ngettext(
                "Over {count} eval, the pass rate differs by {difference} points "
                "(anytime-valid 95% interval for evals like these: {low} to {high}).",
                "Over {count} evals, the pass rate differs by {difference} points "
                "(anytime-valid 95% interval for evals like these: {low} to {high}).",
                count,
            )
        else:
            text = ngettext(
                "Over {count} eval, the pass rate differs by {difference} points "
                "(95% interval {low} to {high}, standard error {stderr}).",
                "Over {count} evals, the pass rate differs by {difference} points "
                "(95% interval {low} to {high}, standard error {stderr}).",
                count,
            )
        return text.format(
            count=f"{count:,}",
            difference=_points(comparison.difference),
            low=low,
            high=high,
            stderr=_("unknown") if stderr is None else f"{stderr * 100:.2f}",
        )

    def sampling(self) -> Iterator[str]:
        """How the evals came to be that many, where it bears on the estimate."""
        comparison = self.comparison
        if comparison.HasField("outage") and comparison.interval:
            yield _(
                "Errors that are not the agent's left {a} attempts of A and {b} of B without a verdict. "
                "They count as not passed, and the interval allows for any outcome of them. "
                "`proveout run` finishes them."
            ).format(a=f"{comparison.outage.a:,}", b=f"{comparison.outage.b:,}")
        if comparison.HasField("stopping"):
            yield from _ending(comparison.stopping)
        elif comparison.interval and self._stopped_early:
            yield _(
                "Some results are from a `compare --run` that stopped at its answer, so the intervals are "
                "wider, to allow for that. Run both sides whole for narrower ones."
            )

    def gate(self) -> str:
        if self.margin is None:
            return ""
        if self.regressed is None:
            return _("The regression gate has no answer.")
        if self.regressed:
            text = _("The regression gate is missed: the whole interval lies below {limit} points.")
        else:
            text = _("The regression gate holds: the interval does not lie wholly below {limit} points.")
        return text.format(limit=f"{0 - self.margin * 100:g}")

    def sides(self, quote: Quote) -> list[list[str]]:
        comparison = self.comparison
        if not comparison.pairs:
            return []
        titles = [_("pass rate"), _("95% interval"), _("errored"), _("flaky")]
        difference, cost = known(comparison, "difference"), known(comparison, "cost_difference")
        more_flaky = comparison.b.summary.flaky - comparison.a.summary.flaky
        return [
            ["", _("experiment"), *titles, _("cost/attempt"), _("time/attempt")],
            ["A", quote(self.names[0]), *_figures(comparison.a)],
            ["B", quote(self.names[1]), *_figures(comparison.b)],
            [
                "B-A",
                "",
                "-" if difference is None else _points(difference),
                _span([_points(bound) for bound in comparison.interval]),
                _signed(comparison.b.summary.errored - comparison.a.summary.errored, "{:,.0f}".format),
                "-" if was_cut_short(comparison) else _signed(more_flaky, "{:,.0f}".format),
                money(None)
                if cost is None
                else _signed(cost, lambda size: money(size, cost_is_partial(comparison))),
                _signed(comparison.duration_difference, seconds),
            ],
        ]

    def sections(self, quote: Quote) -> Iterator[Section]:
        shifts = [(shift(self.comparison, pair), pair) for pair in self.comparison.pairs]
        shifts.sort(key=lambda each: (-abs(each[0]), natural(each[1].eval)))
        for title, pairs in (
            (_("Worse in B ({count})"), [pair for by, pair in shifts if by < 0]),
            (_("Better in B ({count})"), [pair for by, pair in shifts if by > 0]),
            (
                _("Flaky, and no different ({count})"),
                [pair for by, pair in shifts if not by and is_flaky(pair)],
            ),
        ):
            if pairs:
                yield _section(title, pairs, quote)

    def notes(self, quote: Quote) -> Iterator[str]:
        comparison = self.comparison
        yield from self._left_out(quote)
        low, high = comparison.interval or (0, 0)
        if comparison.stopping.decided and low * high > 0:
            yield _("A run that stops at its answer tends to overstate the difference. Go by the interval.")
        for name, side in zip(self.names, (comparison.a, comparison.b), strict=True):
            yield from _cautions(quote(name), side, quote)
        if comparison.changed:
            yield _("The sides differ in: {parts}.").format(parts=_parts(comparison.changed, quote))
        if count := comparison.shared_attempts:
            yield ngettext(
                "{count} attempt is on both sides, since it was reused.",
                "{count} attempts are on both sides, since they were reused.",
                count,
            ).format(count=f"{count:,}")
        if comparison.HasField("evals_needed"):
            yield _(
                "It would take about {count} such evals to see a difference of {detect} points 4 times in 5."
            ).format(count=f"{comparison.evals_needed:,}", detect=f"{comparison.detect * 100:g}")

    def worst(self) -> PairedEval | None:
        pair = min(self.comparison.pairs, key=lambda pair: shift(self.comparison, pair), default=None)
        return pair if pair and shift(self.comparison, pair) < 0 else None

    def _left_out(self, quote: Quote) -> Iterator[str]:
        left = self.comparison.left_out
        for evals, text in (
            (left.only_a, _("Evals left out because only A ran them ({count}): {evals}.")),
            (left.only_b, _("Evals left out because only B ran them ({count}): {evals}.")),
            (left.changed, _("Evals left out because their code, case or judge differs ({count}): {evals}.")),
            (left.skipped, _("Evals left out because they skipped themselves ({count}): {evals}.")),
            (left.errored, _("Evals left out because they errored on both sides ({count}): {evals}.")),
        ):
            if evals:
                yield text.format(count=f"{len(evals):,}", evals=_some(evals, quote, _MOST_NAMES))


def _ending(stopping: Stopping) -> Iterator[str]:
    """Where a paired run stopped, and what that saved."""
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


def _cautions(name: str, side: SideSummary, quote: Quote) -> Iterator[str]:
    if count := side.summary.redrawn:
        text = _("{side} has attempts that --rerun drew again ({count}), which tilts its pass rate upwards.")
        yield text.format(side=name, count=f"{count:,}")
    if side.dirty:
        yield _("{side} has results from a run with uncommitted changes.").format(side=name)
    if side.incomplete:
        yield _("{side} has results from a run that did not complete.").format(side=name)
    if count := side.summary.accepted:
        yield ngettext(
            "{side} has {count} result that was kept across an accepted change to: {parts}.",
            "{side} has {count} results that were kept across an accepted change to: {parts}.",
            count,
        ).format(side=name, count=f"{count:,}", parts=_parts(side.summary.accepted_changes, quote))
    if count := side.summary.outdated:
        yield mixes_versions(name, count, _parts(side.summary.outdated_parts, quote))


def _figures(side: SideSummary) -> list[str]:
    summary = side.summary
    return [
        percent(summary.pass_rate) if summary.interval else "-",
        _span([percent(bound) for bound in summary.interval]),
        f"{summary.errored:,}",
        # An eval that stopped at its first pass had no chance to fail.
        "-" if summary.cut_short else f"{summary.flaky:,}",
        money(known(side, "mean_cost"), summary.cost_is_partial),
        seconds(side.mean_duration),
    ]


def _section(title: str, pairs: Sequence[PairedEval], quote: Quote) -> Section:
    rows = [[_("eval"), _("passed in A"), _("passed in B"), _("attempt of A"), _("attempt of B")]]
    rows += (
        [quote(pair.eval), _passes(pair.a), _passes(pair.b), quote(pair.a.locator), quote(pair.b.locator)]
        for pair in pairs[:_MOST_ROWS]
    )
    more = len(pairs) - _MOST_ROWS
    rest = _("Not listed: {count} more. --json has them all.").format(count=f"{more:,}") if more > 0 else ""
    return Section(title.format(count=f"{len(pairs):,}"), rows, rest)


def _passes(outcome: EvalOutcome) -> str:
    return with_errored(f"{outcome.passed}/{tries(outcome)}", outcome.errored)


def _some(names: Sequence[str], quote: Quote, most: int) -> str:
    return ", ".join([*map(quote, names[:most]), *(["..."] if len(names) > most else [])])


def _parts(parts: Sequence[str], quote: Quote) -> str:
    return _some([part_words([part]) for part in parts], quote, _MOST_PARTS)


def _span(bounds: Sequence[str]) -> str:
    return _("{low} to {high}").format(low=bounds[0], high=bounds[1]) if bounds else "-"


def _points(difference: float) -> str:
    """A difference in percentage points. A bound near 0 keeps its sign, which decides the verdict."""
    return _signed(
        difference * 100, lambda size: f"{size:.1f}" if size >= 0.05 or not size else f"{size:.1g}"
    )


def _signed(number: float, write: Callable[[float], str]) -> str:
    # What is left of a sum that should be 0.
    if abs(number) < 1e-12:
        return write(0.0)
    return ("+" if number > 0 else "-") + write(abs(number))
