"""Gathers from the store what each page shows."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from proveout_common.results.shifts import shift
from proveout_common.text.i18n import _
from proveout_protos.runner_pb2 import CompareRequest, Side
from proveout_runner.model.faults import not_found
from proveout_runner.store.attempts import read_attempt
from proveout_runner.store.runs import newest_runs
from proveout_runner.store.standings import place_of
from proveout_runner.store.store import Store
from proveout_runner.viewer import charts
from proveout_runner.viewer.addresses import Address
from proveout_runner.viewer.queries import (
    Filter,
    Listed,
    attempts_of_eval,
    attempts_of_run,
    covers_the_same_evals,
    earlier_runs,
    read_cells,
    read_grid,
    read_leaderboard,
    read_live_runs,
    read_run,
)

_EVALS_A_PAGE = 50
_RUNS_A_PAGE = 25
_ATTEMPTS_A_PAGE = 100
_MOST_SIBLINGS = 40
# A folder needs a page for every pair.
_MOST_COMPARED_IN_A_FOLDER = 12
_EVERYTHING = 2**62


class Page(NamedTuple):
    """A template's name, and the values to fill it with."""

    template: str
    values: dict[str, object]


async def gather(store: Store, address: Address, *, served: bool) -> Page:
    """Reads the values of the page at an address. `served` is false for a folder of pages."""
    if address.kind not in _PAGES:
        raise not_found("page-not-found", _("There is no such page."))
    return Page(address.kind, await _PAGES[address.kind](store, address, served))


async def read_patch(store: Store, address: Address) -> bytes:
    evidence = (await store.query(read_attempt, store.blobs, address.get("id")))[1]
    digest = evidence.diff.patch_sha256
    return await asyncio.to_thread(store.blobs.get, digest) if digest else b""


async def _overview(store: Store, address: Address, served: bool) -> dict[str, object]:
    entries = await store.query(read_leaderboard)
    chosen = {unquote(name) for name in address.all("exp")}
    experiments = [entry.summary.id for entry in entries if entry.summary.id in chosen]
    wanted = Filter(address.get("q").strip(), address.get("show"), experiments)
    # In a folder, the browser filters and pages.
    size = _EVALS_A_PAGE if served else _EVERYTHING
    grid = await store.query(read_grid, wanted, size + 1, (address.page - 1) * size)
    return {
        "entries": entries,
        "same_evals": await store.query(covers_the_same_evals, entries),
        "chart": charts.cost_chart(entries),
        "wanted": wanted,
        "columns": [entry for entry in entries if not experiments or entry.summary.id in chosen],
        "rows": list(grid.items())[:size],
        "has_more": len(grid) > size,
        "page_size": _EVALS_A_PAGE,
        "live": await store.query(read_live_runs) if served else [],
    }


async def _history(store: Store, address: Address, served: bool) -> dict[str, object]:
    # The next page's runs too: they are what this page's oldest are compared with.
    runs = await store.query(newest_runs, 2 * _RUNS_A_PAGE, (address.page - 1) * _RUNS_A_PAGE)
    return {
        "runs": runs[:_RUNS_A_PAGE],
        "has_more": len(runs) > _RUNS_A_PAGE,
        "series": charts.history_chart(runs[:_RUNS_A_PAGE]),
        "earlier": earlier_runs(runs) if served or address.page == 1 else {},
        "colours": await _colours(store),
        "live": await store.query(read_live_runs),
    }


async def _run(store: Store, address: Address, served: bool) -> dict[str, object]:
    record = await store.query(read_run, address.get("id"))
    if record is None:
        raise not_found("run-not-found", _("The store has no such run. It may have been cleaned."))
    listed = await store.query(attempts_of_run, record.id, *_attempt_window(address))
    live = [run for run in await store.query(read_live_runs) if run.record.id == record.id]
    return {"run": record, "live": live, "colours": await _colours(store), **_attempt_list(listed)}


async def _eval(store: Store, address: Address, served: bool) -> dict[str, object]:
    eval_id = address.get("id")
    cells = (await store.query(read_cells, [eval_id]))[eval_id]
    if not cells:
        raise not_found("eval-not-found", _("The store has no results for this eval."))
    listed = await store.query(attempts_of_eval, eval_id, *_attempt_window(address))
    return {"eval_id": eval_id, "cells": cells, **_attempt_list(listed)}


async def _attempt(store: Store, address: Address, served: bool) -> dict[str, object]:
    # Only this page needs the lexer, which is slow to import.
    from proveout_runner.viewer.attempt import attempt_values

    attempt, evidence = await store.query(read_attempt, store.blobs, address.get("id"))
    listed = await store.query(attempts_of_eval, attempt.eval, _MOST_SIBLINGS, 0)
    siblings = [one.attempt for one in listed if not one.replaced]
    return {"siblings": siblings, **await asyncio.to_thread(attempt_values, store.blobs, attempt, evidence)}


async def _compare(store: Store, address: Address, served: bool) -> dict[str, object]:
    from proveout_runner.results.comparison import compare_stored

    entries = await store.query(read_leaderboard)
    offered = entries if served else entries[:_MOST_COMPARED_IN_A_FOLDER]
    values: dict[str, object] = {"entries": entries, "offered": offered, "comparison": None}
    if address.get("a") and address.get("b"):
        a, b = (Side(experiment=address.get(side)) for side in "ab")
        for side, run in ((a, address.get("a_run")), (b, address.get("b_run"))):
            if run:
                side.run = run
    elif len(entries) > 1:
        b, a = (Side(experiment=entry.summary.id) for entry in entries[:2])
    else:
        return values
    comparison = await compare_stored(store, CompareRequest(a=a, b=b))
    flips = [(by, pair) for pair in comparison.pairs if (by := shift(comparison, pair))]
    flips.sort(key=lambda flip: (-abs(flip[0]), place_of(flip[1].eval)))
    return values | {
        "a": a,
        "b": b,
        "comparison": comparison,
        "axis": charts.difference_axis(comparison.interval),
        "colours": {entry.summary.id: entry.colour for entry in entries},
        "losses": [pair for by, pair in flips if by < 0],
        "gains": [pair for by, pair in flips if by > 0],
    }


_PAGES: dict[str, Callable[[Store, Address, bool], Awaitable[dict[str, object]]]] = {
    "overview": _overview,
    "history": _history,
    "run": _run,
    "eval": _eval,
    "attempt": _attempt,
    "compare": _compare,
}


async def _colours(store: Store) -> dict[str, int]:
    return {entry.summary.id: entry.colour for entry in await store.query(read_leaderboard)}


def _attempt_window(address: Address) -> tuple[int, int]:
    """The limit and offset of a list of attempts. It takes one more, to tell whether there is a next page."""
    return _ATTEMPTS_A_PAGE + 1, (address.page - 1) * _ATTEMPTS_A_PAGE


def _attempt_list(listed: Sequence[Listed]) -> dict[str, object]:
    return {"listed": listed[:_ATTEMPTS_A_PAGE], "has_more": len(listed) > _ATTEMPTS_A_PAGE}
