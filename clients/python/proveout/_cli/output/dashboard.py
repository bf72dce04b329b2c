"""The live dashboard of a run, as rows that all fit on the terminal."""

from collections.abc import Sequence

from proveout._cli.output.cells import cells, clip, clip_middle, flow, pad, table
from proveout._cli.output.terminal import Style
from proveout._cli.output.wording import and_more, finished, nonzero, time_left
from proveout._json.values import known
from proveout_common.text.display import money, one_line, whole_seconds
from proveout_common.text.i18n import _
from proveout_common.text.templates import translated_message
from proveout_protos.model_pb2 import Counts
from proveout_protos.runner_pb2 import ActiveAttempt, Progress

# Wider rows are no easier to read, and re-wrap into more when the terminal narrows.
_WIDEST = 120
_MOST_ACTIVE = 10
_MOST_EXPERIMENTS = 6
_MOST_WAITS = 4
_SHORTEST_NOTE = 12
# An attempt's note gets room only once its name has this much.
_AMPLE_NAME = 48
# The column of names grows in steps, so that the others do not shift with every attempt.
_NAME_STEP = 8

_FINISHED = ("reused", "passed", "failed", "errored", "skipped")
# Without colour, a bar's parts differ in shape.
_SHAPES = dict(zip((*_FINISHED, "rest"), "═━×!╌─", strict=True))
_ASCII_SHAPES = dict(zip((*_FINISHED, "rest"), "~=x!-.", strict=True))


def dashboard(
    progress: Progress, age: float, size: tuple[int, int], style: Style, *, stopping: bool = False
) -> list[str]:
    """The rows for progress that is `age` seconds old, on a terminal of `size` columns and rows."""
    # The last column is left empty, since some terminals wrap as soon as it is written.
    width, height = min(size[0] - 1, _WIDEST), size[1] - 2
    spinner = style.sign("spinner")
    spin = style.paint("active", spinner[int((progress.elapsed + age) * 4) % len(spinner)])
    rows = _totals(progress, age, width, style) if progress.counts.total else []
    if stopping:
        rows.append(style.paint("warning", _("Stopping. Ctrl+C again exits at once.")))
    waits = _waits(progress, age, width, style, spin)
    if not rows and not waits:
        waits = [f"{spin} {_('Starting')}"]

    # What is left goes first to a few active attempts, then to the experiments, then to more attempts.
    spare = height - len(rows) - len(waits) - 1
    experiments = _experiments(progress, width, style)
    if experiments and spare - len(experiments) - 1 >= min(len(progress.active), 3):
        rows += ["", *experiments]
        spare -= len(experiments) + 1
    work = [*waits, *_active(progress, age, width, min(spare, _MOST_ACTIVE + 1), style, spin)]
    rows += ["", *work] if rows and work and spare >= 0 else work
    return [clip(row, width, style.ellipsis) for row in rows[: max(height, 0)]]


def bar(counts: Counts, width: int, style: Style) -> str:
    """A progress bar. Each verdict that has occurred gets at least a cell, and so does the work left."""
    sizes = {name: getattr(counts, name) for name in _FINISHED} | {"rest": counts.total - finished(counts)}
    widths = {name: max(size * width // counts.total, 1) for name, size in sizes.items() if size > 0}
    if not widths:
        return ""
    while sum(widths.values()) > width:
        widths[max(widths, key=widths.__getitem__)] -= 1
    widths[max(widths, key=widths.__getitem__)] += width - sum(widths.values())
    shapes = _SHAPES if style.unicode else _ASCII_SHAPES
    return "".join(
        style.paint("dim", shapes[name] * length)
        if name == "rest"
        else style.paint(name, shapes["passed" if style.colour else name] * length)
        for name, length in widths.items()
    )


def _totals(progress: Progress, age: float, width: int, style: Style) -> list[str]:
    counts = progress.counts
    share = style.paint("bold", f"{finished(counts) * 100 // counts.total:3}%")
    figures = f"{_fraction(counts)} {share}"
    tally = [style.paint(name, words) for name, words in nonzero(counts, *_FINISHED).items()]
    tally += [style.paint("active", words) for words in nonzero(counts, "running", "elsewhere").values()]
    tally += nonzero(counts, "queued").values()
    cost, left = known(progress, "cost"), known(progress, "seconds_left")
    meters = [
        _("{count} tokens").format(count=f"{progress.tokens:,}") if progress.tokens else "",
        "" if cost is None else money(cost, progress.cost_is_partial),
        whole_seconds(progress.elapsed + age),
        "" if left is None else time_left(left),
    ]
    lines = flow(tally, width, style.separator)
    meter_lines = flow(meters, width, style.separator)
    if lines and cells(lines[-1]) + cells(meter_lines[0]) + 3 <= width:
        lines[-1] += pad(meter_lines.pop(0), width - cells(lines[-1]), right=True)
    return [f"{bar(counts, max(width - cells(figures) - 2, 0), style)}  {figures}", *lines, *meter_lines]


def _fraction(counts: Counts) -> str:
    total = f"{counts.total:,}"
    return f"{finished(counts):>{len(total)},}/{total}"


def _experiments(progress: Progress, width: int, style: Style) -> list[str]:
    if len(progress.experiments) < 2:
        return []
    experiments = sorted(progress.experiments.items(), key=lambda item: item[0])
    hidden = len(experiments) - _MOST_EXPERIMENTS
    if hidden > 0:
        experiments.sort(key=lambda item: (finished(item[1]) == item[1].total, not item[1].running))
        experiments = sorted(experiments[:_MOST_EXPERIMENTS], key=lambda item: item[0])
    digits = len(f"{max(counts.total for _name, counts in experiments):,}")
    rows = [
        [
            clip_middle(one_line(name), width // 3, style.ellipsis),
            "",
            _fraction(counts),
            *(
                pad(style.paint(verdict, f"{style.sign(verdict)} {number:,}"), digits + 2)
                if (number := getattr(counts, verdict))
                else ""
                for verdict in ("passed", "failed", "errored")
            ),
        ]
        for name, counts in experiments
    ]
    # Room is kept for every verdict, so that the bars do not jump when the first error comes.
    room = min(width - max(cells(row[0]) for row in rows) - 5 * digits - 19, 40)
    if room >= 6:
        for row, (_name, counts) in zip(rows, experiments, strict=True):
            row[1] = bar(counts, room, style)
    more = [style.paint("dim", f"  {and_more(hidden)}")] if hidden > 0 else []
    return [*table(rows, right={2}, indent="  "), *more]


def _waits(progress: Progress, age: float, width: int, style: Style, spin: str) -> list[str]:
    mark = style.paint("warning", style.sign("waiting")) if progress.active else spin
    rows = []
    for wait in progress.waits[:_MOST_WAITS]:
        elapsed = whole_seconds(wait.elapsed + age)
        message = clip(one_line(translated_message(wait)), width - len(elapsed) - 4, style.ellipsis)
        rows.append(f"{mark} {message}  {style.paint('dim', elapsed)}")
    if len(progress.waits) > _MOST_WAITS:
        more = _("and {count:,} more waiting").format(count=len(progress.waits) - _MOST_WAITS)
        rows.append(style.paint("dim", f"  {more}"))
    return rows


def _active(progress: Progress, age: float, width: int, room: int, style: Style, spin: str) -> list[str]:
    running = max(progress.counts.running, len(progress.active))
    shown = progress.active[: max(room if running <= min(room, _MOST_ACTIVE) else room - 1, 0)]
    if not shown:
        return []
    phase_width = max(len("sandbox.create") if width >= 110 else 0, *(cells(each.phase) for each in shown))
    clocks = [whole_seconds(each.elapsed + age) for each in shown]
    clock_width = max(3, *map(len, clocks))
    free = width - phase_width - clock_width - 6
    name_room = max(_AMPLE_NAME, free * 2 // 3) if any(each.note for each in shown) else free
    names = _names(shown, min(name_room, free), style, several=len(progress.experiments) > 1)
    name_width = min(-(-max(map(cells, names)) // _NAME_STEP) * _NAME_STEP, name_room, free)
    note_room = free - name_width - 2
    rows = [
        [
            f"{spin} {pad(name, name_width)}",
            pad(style.paint("active", one_line(each.phase)), phase_width),
            clock.rjust(clock_width),
            style.paint("dim", clip(one_line(each.note), note_room, style.ellipsis))
            if note_room >= _SHORTEST_NOTE
            else "",
        ]
        for each, name, clock in zip(shown, names, clocks, strict=True)
    ]
    more = [style.paint("dim", f"  {and_more(running - len(shown))}")] if running > len(shown) else []
    return [*table(rows), *more]


def _names(attempts: Sequence[ActiveAttempt], width: int, style: Style, *, several: bool) -> list[str]:
    owners = [clip_middle(one_line(each.experiment), width * 2 // 5, style.ellipsis) for each in attempts]
    owner_width = max(map(cells, owners)) + 2 if several else 0
    names = []
    for attempt, owner in zip(attempts, owners, strict=True):
        number = f" #{attempt.number}" if attempt.number else ""
        name = clip_middle(one_line(attempt.eval), width - owner_width - len(number), style.ellipsis)
        start = pad(style.paint("dim", owner), owner_width) if several else ""
        names.append(start + name + style.paint("dim", number))
    return names
