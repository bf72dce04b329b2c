"""An assert counts when an eval runs it, wherever that is. With no check that ran, there is no pass."""

import py_compile
import subprocess
import sys

import pytest

from tests.support.suites import ECHO, suite_of

AGENT = """
    from concurrent.futures import ThreadPoolExecutor

    from proveout import Experiment
    from rules import holds

    async def answer(message, ctx):
        holds(True)
        with ThreadPoolExecutor() as pool:
            pool.submit(holds, message != "stumble")
        return message

    experiment = Experiment(agent=answer)
"""

RULES = '''
    """What a reply must be."""
    from __future__ import annotations

    import asyncio
    import time

    def holds(value):
        assert value

    async def holds_async(value):
        assert value

    async def holds_later(value, seconds):
        await asyncio.sleep(seconds)
        assert value, "later"

    def holds_slowly(value, seconds):
        time.sleep(seconds)
        assert value, "slowly"

    def assert_nothing(value):
        pass
'''

HEAD = """
import asyncio, contextlib, dataclasses, multiprocessing, socket, socketserver, threading, typing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from unittest import TestCase, mock

from proveout import evaluation
from proveout.expect import equals, satisfies
from rules import *

POOL, THREADS, KEPT = ThreadPoolExecutor(2), ThreadPool(2), []

def joined(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()

class Checker(threading.Thread):
    def __init__(self, value):
        super().__init__()
        self.value = value

    def run(self):
        holds(self.value)

async def leaves_a_task(value):
    asyncio.create_task(holds_async(value))
    await asyncio.sleep(0.01)

async def with_own_factory(value):
    loop = asyncio.get_running_loop()
    plain = lambda loop, coroutine, **options: asyncio.Task(coroutine, loop=loop, **options)
    loop.set_task_factory(getattr(asyncio, "eager_task_factory", plain))
    KEPT.append(asyncio.create_task(holds_async(value)))
    loop.set_task_factory(None)
    await asyncio.sleep(0.01)

def served(value):
    with socketserver.TCPServer(("127.0.0.1", 0), lambda *_: holds(value)) as server:
        socket.create_connection(server.server_address).close()
        server.handle_request()

def forked(value):
    process = multiprocessing.get_context("fork").Process(target=holds, args=[value])
    process.start()
    process.join()
    return process

def forking():
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
"""

# Each runs an assert on VALUE, and catches nothing.
PLACES = {
    "eval": "assert VALUE",
    "helper": "holds(VALUE)",
    "coroutine": "await holds_async(VALUE)",
    "library": "TestCase().assertTrue(VALUE)",
    "thread": "joined(holds, VALUE)",
    "thread_in_a_thread": "joined(joined, holds, VALUE)",
    "thread_subclass": "Checker(VALUE).start()",
    "thread_not_joined": "threading.Thread(target=holds_slowly, args=(VALUE, 0.05), daemon=True).start()",
    "timer": "threading.Timer(0.05, holds, [VALUE]).start()",
    "to_thread": "await asyncio.to_thread(holds, VALUE)",
    "pool": "POOL.submit(holds, VALUE).result()",
    "pool_not_asked": "POOL.submit(holds, VALUE)",
    "pool_map_not_read": "POOL.map(holds, [True, VALUE])",
    "executor_not_awaited": "asyncio.get_running_loop().run_in_executor(None, holds, VALUE)",
    "thread_pool_not_asked": "THREADS.apply_async(holds, [VALUE])",
    "task_not_awaited": "await leaves_a_task(VALUE)",
    "task_waited_for": "await asyncio.wait([asyncio.create_task(holds_async(VALUE))])",
    "task_in_another_loop": "await asyncio.to_thread(asyncio.run, leaves_a_task(VALUE))",
    "gather_as_values": "await asyncio.gather(holds_async(VALUE), return_exceptions=True)",
    "gather_not_awaited": "asyncio.gather(holds_async(VALUE)); await t.send('hi')",
    "server": "served(VALUE)",
    "callback": "asyncio.get_running_loop().call_soon(holds, VALUE); await t.send('hi')",
    "task_of_own_factory": "await with_own_factory(VALUE)",
}
if sys.version_info >= (3, 12):
    PLACES["task_of_no_factory"] = "asyncio.Task(holds_async(VALUE)); await t.send('hi')"

# Each fails an assert and catches that, or leaves it out on purpose.
CAUGHT = {
    "except": "try: holds(False)\nexcept AssertionError: pass",
    "suppress": "with contextlib.suppress(AssertionError): holds(False)",
    "from_a_pool": "with contextlib.suppress(AssertionError): POOL.submit(holds, False).result()",
    "from_a_thread_pool": "with contextlib.suppress(AssertionError): THREADS.apply(holds, [False])",
    "from_a_thread": "with contextlib.suppress(AssertionError): await asyncio.to_thread(holds, False)",
    "from_a_task": "with contextlib.suppress(AssertionError): await asyncio.create_task(holds_async(False))",
    "from_a_task_group": (
        "try:\n    async with asyncio.TaskGroup() as group: group.create_task(holds_async(False))\n"
        "except* AssertionError: pass"
    ),
    "cancelled": "asyncio.create_task(holds_async(False)).cancel()",
    "other_error_looked_at": "POOL.submit(lambda: 1 / 0).exception()",
    "the_agents": "await t.send('stumble')",
}
if sys.version_info >= (3, 14):
    CAUGHT["from_an_interpreter"] = (
        "from concurrent.futures import InterpreterPoolExecutor\n"
        "with InterpreterPoolExecutor(1) as pool, contextlib.suppress(ValueError):\n"
        "    assert pool.submit(int, '1').result() == 1\n"
        "    pool.submit(int, 'x').result()"
    )

NOT_AWAITED = {
    "dropped": "holds_async(False)",
    "in_a_variable": "later = holds_async(False)",
    "kept_for_ever": "KEPT.append(holds_async(False))",
    "in_a_cycle": "cycle = [holds_async(False)]; cycle.append(cycle)",
    "asserted": "assert holds_async(False)",
    "in_a_thread": "joined(holds_async, False)",
    "task_not_begun": "asyncio.create_task(holds_async(False))",
    "task_under_way": "asyncio.create_task(holds_later(False, 999)); await t.send('hi')",
    "thread_under_way": "threading.Thread(target=holds_slowly, args=(False, 999), daemon=True).start()",
}

UNCHECKED = {
    "nothing": "await t.send('hi')",
    "branch_not_taken": "if t.attempt: assert False",
    "empty_loop": "for each in []: assert each",
    "helper_not_called": "def inner(): assert False",
    "only_caught": "with contextlib.suppress(AssertionError): holds(False)",
    "only_a_name": "assert_nothing(False); typing.assert_type(1, str)",
    "optional": "t.check(1, satisfies(lambda value: 1 / 0, 'divides')).optional()",
    "optional_evidence": "await t.send('hi'); t.max_cost(1).optional()",
}

RETURNS = {"zero": "0.0", "one": "1", "text": "'FAIL'", "verdict": "{'pass': False}"}

OTHERS = {
    "optional_and_assert": "await t.send('hi'); t.max_cost(1).optional(); assert True",
    "scores": "t.score('share', 0.2); assert True",
    "returns_a_check": "return t.check(1, equals(1))",
    "tuple": "assert (1 == 2, 'never')",
    "thread_raises": "t.succeeded(); joined(lambda: holds({}['reply']))",
    "job_raises": "t.succeeded(); POOL.submit(holds_slowly, True, 'no number')",
    "process_fails": "t.succeeded()\nwith forking() as pool: pool.submit(holds, False)",
    "own_process_fails": "t.succeeded(); forked(False).close()",
    "exit_code_is_read": "forked(True); t.check(forked(False).exitcode, equals(1))",
    "fails_then_skips": "joined(holds, False); t.skip('late')",
    "many_hold": "for number in range(1000): assert number >= 0",
    "many_fail": "for number in range(1000): POOL.submit(holds, False)\nPOOL.submit(int).result()",
    "many_lines": "\n".join(f"assert {number} >= 0" for number in range(1000)),
    "same_code": (
        "@dataclasses.dataclass\nclass Local: size: int = int('3')\n"
        "import rules\n"
        "assert (Local().size, rules.__doc__, f'{int(1)=}') == (3, 'What a reply must be.', 'int(1)=1')"
    ),
}

CHECKED = "t.check(1, equals(1))\n"
BODIES = {
    **{f"holds_in_{name}": body.replace("VALUE", "True") for name, body in PLACES.items()},
    **{f"fails_in_{name}": CHECKED + body.replace("VALUE", "False") for name, body in PLACES.items()},
    **{f"caught_{name}": CHECKED + body for name, body in CAUGHT.items()},
    **{f"forgot_{name}": CHECKED + body for name, body in NOT_AWAITED.items()},
    **{f"unchecked_{name}": body for name, body in UNCHECKED.items()},
    **{f"returns_{name}": f"{CHECKED}return {value}" for name, value in RETURNS.items()},
    **OTHERS,
}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    evals = "".join(
        f"\n@evaluation\nasync def {name}(t):\n    " + body.replace("\n", "\n    ") + "\n"
        for name, body in BODIES.items()
    )
    files = {"evals/e.py": HEAD + evals, "rules.py": RULES, "experiments/agent.py": AGENT}
    with suite_of(tmp_path_factory.mktemp("asserts"), files, "--max-concurrency", "1") as suite:
        yield suite


@pytest.mark.parametrize("place", PLACES)
def test_an_assert_that_holds_is_a_check_wherever_it_runs(suite, place):
    suite.passes(f"holds_in_{place}")


@pytest.mark.parametrize("place", PLACES)
def test_an_assert_that_nobody_catches_fails_the_attempt(suite, place):
    line = suite[f"fails_in_{place}"]
    assert line["verdict"] == "failed", line["error"]
    assert "assert" in suite.code_at(line["failed_check"]["source"])


@pytest.mark.parametrize("name", CAUGHT)
def test_an_assert_that_is_caught_or_is_the_agents_fails_nothing(suite, name):
    suite.passes(f"caught_{name}")


@pytest.mark.parametrize("name", NOT_AWAITED)
def test_a_helper_that_never_got_to_its_assert_is_no_pass(suite, name):
    assert suite.outcome(f"forgot_{name}") == "not-awaited"
    assert "holds_" in suite[f"forgot_{name}"]["error"]["message"]


@pytest.mark.parametrize("name", UNCHECKED)
def test_an_eval_in_which_no_check_ran_is_told_what_to_write(suite, name):
    assert suite.outcome(f"unchecked_{name}") == "no-checks"
    message = suite[f"unchecked_{name}"]["error"]["message"]
    assert "t.succeeded()" in message and "t.score(" in message


@pytest.mark.parametrize("name", RETURNS)
def test_a_returned_value_is_an_error(suite, name):
    assert suite.outcome(f"returns_{name}") == "eval-returned"
    assert "t.score(" in suite[f"returns_{name}"]["error"]["message"]


@pytest.mark.parametrize("name", ["optional_and_assert", "returns_a_check", "same_code", "exit_code_is_read"])
def test_passes(suite, name):
    suite.passes(name)


def test_asserts_do_not_lift_a_score(suite):
    assert suite["scores"]["score"] == 0.2


def test_an_assert_on_a_tuple_is_an_error(suite):
    assert "always true" in suite["tuple"]["error"]["message"]


@pytest.mark.parametrize("name", ["thread_raises", "job_raises", "process_fails", "own_process_fails"])
def test_an_exception_beside_the_eval_is_not_lost(suite, name):
    assert suite.outcome(name) == "eval-raised"


def test_a_skip_hides_no_failure_in_a_thread(suite):
    assert suite.outcome("fails_then_skips") == "failed"


@pytest.mark.parametrize(
    ("name", "outcome"), [("many_hold", "passed"), ("many_lines", "passed"), ("many_fail", "failed")]
)
def test_a_thousand_asserts_are_one_short_check(suite, name, outcome):
    (check,) = suite.shown(name)["checks"]
    assert check["outcome"] == outcome
    assert len(check["seen"]) < 500


def test_asserts_run_under_optimisation_and_leave_bytecode_caches_alone(project):
    project.write("experiments/echo.py", ECHO)
    cache = py_compile.compile(project.write("rules.py", RULES), optimize=0)
    source = "@evaluation(cases=[{'ok': True}, {'ok': False}], key='ok')\ndef e(t, case): holds(case['ok'])"
    project.write("evals/e.py", f"from proveout import evaluation\nfrom rules import holds\n{source}")

    def caches():
        return {str(path): path.read_bytes() for path in project.root.rglob("*.pyc")}

    before = caches()
    command = [sys.executable, "-O", "-m", "proveout", "run", "--json"]
    options = {"cwd": project.root, "env": project.env | {"PYTHONOPTIMIZE": "1"}, "text": True}
    finished = project.finish(subprocess.Popen(command, stdout=subprocess.PIPE, **options))
    assert sorted(finished.verdicts.values()) == ["failed", "passed"]
    assert caches() == before and list(before) == [cache]


def test_a_helper_beside_the_project_counts_like_one_in_it(project):
    project.write("../shared/rules.py", RULES)
    project.write("experiments/echo.py", ECHO)
    project.write(
        "evals/e.py",
        """
        import threading
        from proveout import evaluation
        from rules import holds, holds_async

        @evaluation(cases=[{"ok": True}, {"ok": False}], key=lambda case: str(case["ok"]))
        def joins(t, case):
            thread = threading.Thread(target=holds, args=[case["ok"]])
            thread.start()
            thread.join()

        @evaluation
        def forgets(t):
            holds(True)
            holds_async(False)
        """,
    )
    run = project.run(env={"PYTHONPATH": str(project.root.parent / "shared")})

    assert run.verdicts == {"e/joins/True": "passed", "e/joins/False": "failed", "e/forgets": "errored"}
    failed = run.attempt("e/joins/False")
    assert failed["failed_check"]["source"]["file"] == "../shared/rules.py"
    assert project.cli("show", failed["locator"], "--source").code == 0
