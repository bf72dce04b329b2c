"""Runs that divide the work through PostgreSQL, against one run, with an agent that sleeps.

Also prints what the database did for each attempt. It starts its own server: see tools/install_stores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from measuring import CHECKOUT

sys.path.append(str(CHECKOUT))
from tests.support.project import wait_until
from tests.support.store_servers import Postgres, Relay, query

TARGET_SHARE = 7 / 8

EVALS = """
from proveout import evaluation
from proveout.expect import includes

@evaluation(cases=[{{"input": f"word{{n}}"}} for n in range({attempts})])
async def echo(t, case):
    t.check((await t.send(case["input"])).text, includes(case["input"]))
"""

EXPERIMENT = """
import asyncio, random
from proveout import Experiment

async def sleeper(message, ctx):
    # Uneven, so that attempts do not end together and share a commit.
    await asyncio.sleep({sleep} * random.Random(message).uniform(0.75, 1.25))
    return message

experiment = Experiment(agent=sleeper)
"""

COUNTERS = {
    "transactions": "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = %s",
    "commits that write": "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint WHERE %s != ''",
    "statements": "SELECT sum(calls) FROM statements WHERE datname = %s",
    "rows read or written": "SELECT sum(rows) FROM statements WHERE datname = %s",
    "bytes of WAL": "SELECT pg_current_wal_lsn() - '0/0' WHERE %s != ''",
    "ms busy, waits included": "SELECT active_time FROM pg_stat_database WHERE datname = %s",
    "ms on locks": "SELECT sum(total_exec_time) FROM statements WHERE datname = %s AND query ~ 'advisory'",
}


def counters(postgres: Postgres, relay: Relay, database: str) -> dict[str, float]:
    # A session reports its figures, and its parent its CPU time, once it has ended.
    connected = "SELECT 1 FROM pg_stat_activity WHERE datname = %s"
    wait_until(lambda: not query(postgres.url(), connected, database))
    server = psutil.Process(postgres.process.pid)
    cpu = sum(sum(process.cpu_times()[:4]) for process in (server, *server.children()))
    return {
        **{name: float(query(postgres.url(), sql, database)[0][0] or 0) for name, sql in COUNTERS.items()},
        "ms of server CPU": cpu * 1000,
        "round trips": len(relay.sent),
        "bytes to the server": sum(relay.sent),
        "bytes from the server": sum(relay.received),
    }


def race(
    postgres: Postgres, folder: Path, runs: int, args: argparse.Namespace
) -> tuple[float, dict[str, float]]:
    """The seconds from starting the runs until the last has exited, and the load for each attempt."""
    url = postgres.new_database()
    database = url.rpartition("/")[2]
    command = [sys.executable, "-m", "proveout", "run", "--json", f"--max-concurrency={args.concurrency}"]
    outputs = [folder / f"run-{number}.jsonl" for number in range(runs)]
    with Relay(postgres) as relay:
        env = {"PATH": os.environ["PATH"], "PROVEOUT_RESULTS": relay.url(url)}
        before, began, processes = counters(postgres, relay, database), time.perf_counter(), []
        for output in outputs:
            with output.open("w") as file:
                processes.append(subprocess.Popen(command, cwd=folder, env=env, stdout=file))
        codes = [process.wait() for process in processes]
        seconds = time.perf_counter() - began
        after = counters(postgres, relay, database)
    lines = [map(json.loads, output.read_text().splitlines()) for output in outputs]
    passed = [sum(line.get("verdict") == "passed" for line in of_run) for of_run in lines]
    ((stored,),) = query(url, "SELECT count(*) FROM attempts")
    if any(codes) or {stored, *passed} != {args.attempts}:
        sys.exit(f"The runs exited with {codes} and reported {passed} passes; {stored} attempts are stored.")
    return seconds, {name: (after[name] - before[name]) / args.attempts for name in after}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=8)
    parser.add_argument("--attempts", type=int, default=1920)
    parser.add_argument("--concurrency", type=int, default=10, help="of each run")
    parser.add_argument("--sleep", type=float, default=3.0, help="mean seconds of an attempt")
    args = parser.parse_args()

    server = Postgres(shared_preload_libraries="pg_stat_statements", max_connections=2 * args.runs + 20)
    with server as postgres, tempfile.TemporaryDirectory() as temp:
        query(postgres.url(), "CREATE EXTENSION pg_stat_statements")
        query(
            postgres.url(),
            "CREATE VIEW statements AS SELECT * FROM pg_stat_statements JOIN pg_database ON oid = dbid",
        )
        for name, text in (("evals", EVALS), ("experiments", EXPERIMENT)):
            (Path(temp) / name).mkdir()
            (Path(temp) / name / "sleep.py").write_text(text.format(**vars(args)))
        (alone, light), (together, heavy) = (
            race(postgres, Path(temp), runs, args) for runs in (1, args.runs)
        )

    print(f"{args.attempts:,} attempts of {args.sleep:g} s, {args.concurrency} at a time in each run")
    print(
        f"1 run {alone:.1f} s, {args.runs} runs {together:.1f} s: {alone / together:.2f} times as fast",
        end=" ",
    )
    print(f"(target {TARGET_SHARE * args.runs:g})\n")
    print(f"{'for each attempt':26}{'1 run':>10}{f'{args.runs} runs':>10}{'each added run':>16}")
    for name in light:
        added = (heavy[name] - light[name]) / max(args.runs - 1, 1)
        print(f"{name:26}{light[name]:10,.2f}{heavy[name]:10,.2f}{added:16,.2f}")


if __name__ == "__main__":
    main()
