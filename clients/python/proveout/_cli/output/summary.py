"""The table of experiments' results."""

import time
from collections.abc import Iterator, Sequence

from proveout._cli.output.cells import cells, clip_middle, flow, table, titled_table, wrapped
from proveout._cli.output.terminal import PLAIN, Style
from proveout._cli.output.wording import part_words
from proveout._json.values import known
from proveout_common.text.display import money, one_line, percent, seconds
from proveout_common.text.i18n import N_, _, ngettext
from proveout_protos.model_pb2 import ExperimentSummary

# Each is tried in turn until the table fits. The rate, its interval and the errors never go.
_NARROWER = (
    (),
    ("mean time",),
    ("mean time", "evals"),
    ("mean time", "evals", "skipped", "failed"),
    ("mean time", "evals", "skipped", "failed", "passed"),
)
_SHORTEST_ID = 16
_MOST_KS = 5


def summary_table(summaries: Sequence[ExperimentSummary], width: int, style: Style = PLAIN) -> list[str]:
    if not summaries:
        return []
    rows = [figures(summary, style) for summary in summaries]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    if not any(summary.skipped for summary in summaries):
        titles.remove("skipped")
    names = [one_line(summary.id) for summary in summaries]
    wanted = max(map(cells, [_("experiment"), *names]))
    for dropped in _NARROWER:
        kept = [title for title in titles if title not in dropped]
        room = width - sum(2 + max(cells(_(title)), *(cells(row[title]) for row in rows)) for title in kept)
        if room >= min(wanted, _SHORTEST_ID):
            body = [
                [clip_middle(name, room, style.ellipsis), *(row[title] for title in kept)]
                for name, row in zip(names, rows, strict=True)
            ]
            lines = titled_table(
                [[_("experiment"), *map(_, kept)], *body], style, right=range(1, len(kept) + 1)
            )
            break
    else:
        lines = _stacked(names, rows, titles, style)
    repeats = _repeats(summaries, width, style)
    notes = [line for note in _notes(summaries) for line in wrapped(note, width, "  ")]
    return [*lines, *repeats, *([""] if repeats and notes else []), *notes]


def figures(summary: ExperimentSummary, style: Style) -> dict[str, str]:
    """An experiment's cells in the table, by the English title of each column."""
    rate = known(summary, "pass_rate")
    duration = known(summary, "mean_duration")
    interval = style.sign("range").join(map(percent, summary.interval)).replace("%", "", 1)

    def count(role: str, number: int) -> str:
        return style.paint(role if number else "dim", f"{number:,}")

    cost = known(summary, "cost")
    return {
        N_("pass rate"): "-" if rate is None else style.paint("bold", percent(rate)),
        N_("95% interval"): interval or "-",
        N_("errored"): count("errored", summary.errored),
        N_("passed"): count("passed", summary.passed),
        N_("failed"): count("failed", summary.failed),
        N_("skipped"): count("skipped", summary.skipped),
        N_("evals"): f"{summary.evals:,}",
        N_("cost"): style.paint("dim", _("unknown"))
        if cost is None
        else money(cost, summary.cost_is_partial),
        N_("mean time"): "" if duration is None else seconds(duration),
    }


def _stacked(names: list[str], rows: list[dict[str, str]], titles: list[str], style: Style) -> list[str]:
    lines = []
    for name, row in zip(names, rows, strict=True):
        lines.append(style.paint("bold", name))
        lines += table([[style.paint("dim", _(title)), row[title]] for title in titles], indent="  ")
    return lines


def _repeats(summaries: Sequence[ExperimentSummary], width: int, style: Style) -> list[str]:
    """pass@k and pass^k of each experiment that has several attempts of an eval."""
    lines = []
    for summary in summaries:
        if len(summary.pass_at) < 2:
            continue
        ks = sorted(summary.pass_at)
        ks = ks if len(ks) <= _MOST_KS else [*ks[: _MOST_KS - 1], ks[-1]]
        title = [style.paint("bold", clip_middle(one_line(summary.id), width, style.ellipsis))]
        if (error := known(summary, "stderr")) is not None:
            title.append(_("standard error {value:.4f}").format(value=error))
        rows = [
            ["", *(style.paint("dim", f"k={k}") for k in ks), ""],
            [
                "pass@k",
                *(f"{summary.pass_at[k]:.3f}" for k in ks),
                style.paint("dim", _("one of k attempts passes")),
            ],
            ["pass^k", *(f"{summary.pass_all[k]:.3f}" for k in ks), style.paint("dim", _("all k pass"))],
        ]
        lines += ["", *flow(title, width, style.separator, "  "), *_fitted(rows, width)]
    return lines


def _fitted(rows: list[list[str]], width: int) -> list[str]:
    """Drops columns from the right until the rows fit."""
    for count in range(len(rows[0]), 1, -1):
        lines = table([row[:count] for row in rows], right=range(1, len(rows[0]) - 1), indent="  ")
        if max(map(cells, lines)) <= width:
            break
    return lines


def _errors(summary: ExperimentSummary) -> str:
    words = {
        "agent": _("{count:,} of the agent"),
        "eval": _("{count:,} of the eval"),
        "infrastructure": _("{count:,} of the infrastructure"),
    }
    counts = (text.format(count=n) for owner, text in words.items() if (n := summary.errored_by.get(owner)))
    if (best := known(summary, "pass_rate_at_best")) is None:
        text = _("{experiment}: errors count as not passed: {counts}.")
    else:
        text = _("{experiment}: errors count as not passed: {counts}. The pass rate could be up to {best}.")
    return text.format(experiment=one_line(summary.id), counts=_(", ").join(counts), best=percent(best or 0))


def _recalled(summary: ExperimentSummary) -> str:
    recalled = summary.recalled
    text = ngettext(
        "{experiment}: {count:,} model request (cost: {amount}) was recalled, from {age} ago. "
        "--force asks again.",
        "{experiment}: {count:,} model requests (cost: {amount}) were recalled, from up to {age} ago. "
        "--force asks again.",
        recalled.requests,
    )
    return text.format(
        experiment=one_line(summary.id),
        count=recalled.requests,
        amount=money(known(recalled, "cost")),
        age=seconds(time.time() - recalled.oldest),
    )


def _notes(summaries: Sequence[ExperimentSummary]) -> Iterator[str]:
    for summary in summaries:
        name = one_line(summary.id)
        if summary.cut_short:
            yield _("{experiment}: early exit cut sampling short, so there is no pass rate.").format(
                experiment=name
            )
        if summary.has_refusals:
            yield _(
                "{experiment}: a regrade refused attempts, so there is no pass rate until they are run again."
            ).format(experiment=name)
        if summary.errored_by:
            yield _errors(summary)
        if summary.redrawn:
            yield ngettext(
                "{experiment}: --rerun drew {count:,} attempt again, which tilts the pass rate upwards.",
                "{experiment}: --rerun drew {count:,} attempts again, which tilts the pass rate upwards.",
                summary.redrawn,
            ).format(experiment=name, count=summary.redrawn)
        if summary.recalled.requests:
            yield _recalled(summary)
        if summary.flaky:
            yield ngettext(
                "{experiment}: {count:,} eval is flaky: it passed in some attempts and not in others.",
                "{experiment}: {count:,} evals are flaky: they passed in some attempts and not in others.",
                summary.flaky,
            ).format(experiment=name, count=summary.flaky)
        if summary.accepted:
            parts = one_line(part_words(summary.accepted_changes), 200)
            yield ngettext(
                "{experiment}: {count:,} result was kept across an accepted change to {parts}.",
                "{experiment}: {count:,} results were kept across an accepted change to {parts}.",
                summary.accepted,
            ).format(experiment=name, count=summary.accepted, parts=parts)
        if summary.outdated:
            yield ngettext(
                "{experiment}: {count:,} eval has results from an earlier version of this experiment, "
                "which differs in {parts}. Run it again to bring them up to date.",
                "{experiment}: {count:,} evals have results from an earlier version of this experiment, "
                "which differs in {parts}. Run it again to bring them up to date.",
                summary.outdated,
            ).format(
                experiment=name,
                count=summary.outdated,
                parts=one_line(part_words(summary.outdated_parts), 200),
            )
