"""The table of experiments' results."""

from collections.abc import Sequence

from proveout._feedback.cells import cells, clip_middle, table, wrapped
from proveout._feedback.style import PLAIN, Style
from proveout._json import known
from proveout._text import money, one_line, percent, seconds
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


def summary_table(summaries: Sequence[ExperimentSummary], width: int, style: Style = PLAIN) -> list[str]:
    if not summaries:
        return []
    rows = [figures(summary, style) for summary in summaries]
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    if not any(summary.skipped for summary in summaries):
        titles.remove("skipped")
    names = [one_line(summary.id) for summary in summaries]
    wanted = max(map(cells, ["experiment", *names]))
    for dropped in _NARROWER:
        kept = [title for title in titles if title not in dropped]
        room = width - sum(2 + max(len(title), *(cells(row[title]) for row in rows)) for title in kept)
        if room >= min(wanted, _SHORTEST_ID):
            lines = table(
                [
                    [style.paint("dim", title) for title in ("experiment", *kept)],
                    *(
                        [clip_middle(name, room, style.ellipsis), *(row[title] for title in kept)]
                        for name, row in zip(names, rows, strict=True)
                    ),
                ],
                right=range(1, len(kept) + 1),
            )
            break
    else:
        lines = _stacked(names, rows, titles, style)
    return lines + [line for note in _notes(summaries) for line in wrapped(note, width, "  ")]


def figures(summary: ExperimentSummary, style: Style) -> dict[str, str]:
    rate = known(summary, "pass_rate")
    duration = known(summary, "mean_duration")
    interval = style.sign("range").join(map(percent, summary.interval)).replace("%", "", 1)

    def count(role: str, number: int) -> str:
        return style.paint(role if number else "dim", f"{number:,}")

    cost = known(summary, "cost")
    return {
        "pass rate": "-" if rate is None else style.paint("bold", percent(rate)),
        "95% interval": interval or "-",
        "errored": count("errored", summary.errored),
        "passed": count("passed", summary.passed),
        "failed": count("failed", summary.failed),
        "skipped": count("skipped", summary.skipped),
        "evals": f"{summary.evals:,}",
        "cost": style.paint("dim", "unknown") if cost is None else money(cost, summary.cost_is_partial),
        "mean time": "" if duration is None else seconds(duration),
    }


def _stacked(names: list[str], rows: list[dict[str, str]], titles: list[str], style: Style) -> list[str]:
    lines = []
    for name, row in zip(names, rows, strict=True):
        lines.append(style.paint("bold", name))
        lines += table([[style.paint("dim", title), row[title]] for title in titles], indent="  ")
    return lines


def _notes(summaries: Sequence[ExperimentSummary]) -> list[str]:
    return [
        f"{one_line(summary.id)}: early exit cut sampling short, so there is no pass rate."
        for summary in summaries
        if summary.cut_short
    ]
