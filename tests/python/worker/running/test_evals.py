"""How an eval's code becomes a verdict: assertions, stops, errors, hooks and forgotten awaits."""

import pytest

from tests.support.suites import ECHO, suite_of

EVALS = """
    import asyncio
    import json
    import threading
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path
    from unittest import mock

    from proveout import evaluation
    from proveout.expect import equals, includes

    def mark(name):
        Path(f"{name}.mark").touch()

    @evaluation
    async def echoes(t):
        turn = await t.send("hello \\ud800")
        t.check(turn.text, equals("hello \\ufffd"))
        assert (turn.status, turn.data, turn.cost, turn.usage.input) == ("completed", None, None, None)
        assert (t.eval_id, t.attempt, t.model, t.flags) == ("e/echoes", 0, None, {})

    @evaluation
    def plain_eval(t):
        t.require(t.send("hello").text, equals("hello"))

    def expect_long(text):
        assert (
            len(text)
            > 10
        ), "too short"

    @evaluation
    async def asserts(t):
        expect_long((await t.send("hi")).text)
        mark("asserts")

    @evaluation
    async def asserts_in_a_group(t):
        turn, wanted = await t.send("hi"), {"text": "bye"}
        with t.group("greeting"):
            assert turn.text.upper() == wanted["text"]

    @evaluation
    async def gives_up_on_a_turn(t):
        sending = asyncio.create_task(t.send("hi"))
        await asyncio.sleep(0)
        sending.cancel()

    @evaluation
    async def asserts_through_a_library(t):
        mock.Mock().assert_called_once()

    @evaluation
    async def library_breaks(t):
        threading.Thread(group="not allowed")

    @evaluation
    async def require_passes_except(t):
        try:
            await t.require("a", equals("b"))
        except Exception:
            pass
        mark("require_passes_except")

    async def gate(t):
        await t.require("a", equals("b"))

    @evaluation
    async def require_in_task_group(t):
        async with asyncio.TaskGroup() as group:
            group.create_task(gate(t))
            group.create_task(asyncio.sleep(999))
        mark("require_in_task_group")

    @evaluation
    async def require_beside_turns(t):
        async with asyncio.TaskGroup() as group:
            group.create_task(t.send("not yet begun"))
            await gate(t)

    @evaluation
    async def require_beside_a_task(t):
        sending = asyncio.create_task(t.send("not yet begun"))
        await gate(t)
        await sending

    @evaluation
    async def require_in_gather(t):
        await asyncio.gather(gate(t), asyncio.sleep(999), return_exceptions=True)
        mark("require_in_gather")

    @evaluation
    async def skip_swallowed(t):
        try:
            t.skip("not today")
        except BaseException:
            pass
        await t.send("never sent")
        mark("skip_swallowed")

    @evaluation
    async def fails_then_skips(t):
        t.check(1, equals(2))
        t.skip("late")

    def parse(text):
        return json.loads(text)

    @evaluation
    async def raises(t):
        try:
            parse("{")
        except ValueError as error:
            raise RuntimeError("no JSON") from error

    @evaluation
    async def many_causes(t):
        error = ValueError(0)
        for number in range(1, 9):
            error, error.__cause__ = ValueError(number), error
        raise error

    @evaluation
    async def cancels_itself(t):
        task = asyncio.create_task(asyncio.sleep(999))
        task.cancel()
        await task

    @evaluation
    async def returns_a_verdict(t):
        return (await t.send("hi")).text == "bye"

    @evaluation
    def runs_dry(t):
        next(iter([]))

    @evaluation
    async def no_sandbox(t):
        await t.sandbox.run(["true"])

    @evaluation
    async def forgot_send(t):
        t.send("forgot_send")
        t.check(1, equals(1))

    @evaluation
    async def forgot_then_used(t):
        turn = t.send("forgot_then_used")
        t.check(turn.text, includes("x"))

    @evaluation
    async def forgot_in_check(t):
        t.check(t.send("forgot_in_check"), includes("x"))

    @evaluation
    async def forgot_require(t):
        t.require("forgot_require", includes("forgot"))

    @evaluation
    async def forgot_task(t):
        asyncio.create_task(t.send("forgot_task"))
        await asyncio.sleep(0)

    async def verify(t, name):
        t.check(1, equals(2))

    @evaluation
    async def forgot_helper(t):
        verify(t, "forgot_helper")

    @evaluation
    async def forgot_gather(t):
        async def ask(message):
            t.check((await t.send(message)).text, equals("never"))

        t.check(1, equals(1))
        asyncio.gather(ask("a"), ask("b"))

    async def fail_quietly():
        assert 1 == 2

    @evaluation
    async def unheard_task(t):
        asyncio.create_task(fail_quietly())
        await t.send("hi")

    async def linger(t):
        try:
            await asyncio.sleep(999)
        finally:
            t.check("too", equals("late"))
            t.cancelled.set()

    async def see_cancelled(t):
        await t.cancelled.wait()

    @evaluation(teardown=see_cancelled)
    async def leaves_a_task(t):
        t.cancelled = asyncio.Event()
        asyncio.create_task(linger(t))
        t.check((await t.send("hi")).text, equals("hi"))

    SHARED = {"list": []}

    def fill(t, case):
        case["shared"]["list"].append(case["n"])
        t.flags["seen"] = case["n"]

    @evaluation(cases=[{"n": n, "shared": SHARED} for n in range(3)], key="n", setup=fill)
    async def own_copies(t, case):
        await t.send("hi")
        t.check([case["shared"]["list"], t.flags], equals([[case["n"]], {"seen": case["n"]}]))

    async def assert_false():
        assert False

    @evaluation(setup=assert_false, teardown=lambda: mark("torn_down"))
    async def setup_asserts(t):
        mark("setup_asserts")

    @evaluation(setup=lambda t: t.skip("no licence"))
    async def setup_skips(t):
        mark("setup_skips")

    @evaluation
    async def prints(t):
        print("from the loop")
        thread = threading.Thread(target=print, args=("from a thread",))
        thread.start()
        await asyncio.to_thread(thread.join)
        with ThreadPoolExecutor() as pool:
            await asyncio.wrap_future(pool.submit(print, "from a pool"))
        t.log("logged")
        print("unfinished", end="")

    @evaluation
    async def floods(t):
        for number in range(20_000):
            print(number)
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    files = {"evals/e.py": EVALS, "experiments/echo.py": ECHO}
    with suite_of(tmp_path_factory.mktemp("evals"), files, "--timeout", "60") as suite:
        yield suite


def went_on(suite, name):
    return (suite.project.root / f"{name}.mark").exists()


@pytest.mark.parametrize("name", ["echoes", "plain_eval", "own_copies/0", "own_copies/1", "own_copies/2"])
def test_passes(suite, name):
    suite.passes(name)


def test_a_failed_assert_is_a_check_with_its_text_and_line(suite):
    check = suite["asserts"]["failed_check"]
    assert "len(text) > 10" in check["name"] + check["expected"]
    assert check["seen"] == "too short"
    assert suite.code_at(check["source"]) == "assert ("
    assert not went_on(suite, "asserts")


def test_a_failed_assert_shows_its_values_and_keeps_its_group(suite):
    (check,) = suite.shown("asserts_in_a_group")["checks"]
    assert check["seen"].replace('"', "'") == "turn.text is 'hi', wanted['text'] is 'bye'"
    assert check["groups"] == ["greeting"]


def test_cancelling_a_turn_is_not_forgetting_it(suite):
    assert suite.outcome("gives_up_on_a_turn") != "not-awaited"


def test_a_librarys_assertion_counts_only_if_the_eval_asked_for_one(suite):
    assert suite.outcome("asserts_through_a_library") == "failed"
    assert suite.outcome("library_breaks") == "eval-raised"


@pytest.mark.parametrize("name", ["require_passes_except", "require_in_task_group", "require_in_gather"])
def test_a_failed_requirement_stops_the_eval(suite, name):
    assert suite.outcome(name) == "failed"
    assert suite.code_at(suite[name]["failed_check"]["source"]) == 'await t.require("a", equals("b"))'
    assert not went_on(suite, name)


@pytest.mark.parametrize("name", ["require_beside_turns", "require_beside_a_task"])
def test_a_turn_that_a_stop_overtook_was_not_forgotten(suite, name):
    assert suite.outcome(name) == "failed"


def test_a_skip_holds_even_if_it_is_swallowed(suite):
    assert suite["skip_swallowed"]["skip_reason"] == "not today"
    assert not went_on(suite, "skip_swallowed")


def test_a_skip_hides_no_failure(suite):
    assert suite.outcome("fails_then_skips") == "failed"


def test_an_error_has_its_line_causes_and_only_the_users_frames(suite):
    error = suite["raises"]["error"]
    assert (error["code"], error["message"]) == ("eval-raised", "RuntimeError: no JSON")
    assert suite.code_at(error["source"]).startswith("raise RuntimeError")
    assert [cause.partition(":")[0] for cause in error["causes"]] == ["JSONDecodeError"]
    traceback = suite.shown("raises")["error"]["traceback"]
    assert traceback.count("File ") == traceback.count('File "evals/e.py"') == 1
    assert suite["many_causes"]["error"]["causes"] == [f"ValueError: {n}" for n in (7, 6, 5, 4, 3)]


def test_an_eval_that_did_not_run_to_its_end_is_no_pass(suite):
    assert suite.outcome("cancels_itself") == "eval-raised"


def test_returning_false_is_no_pass(suite):
    assert suite.outcome("returns_a_verdict") == "eval-returned"


def test_stop_iteration_in_a_plain_function_keeps_its_line(suite):
    assert suite.code_at(suite["runs_dry"]["error"]["source"]) == "next(iter([]))"


def test_using_a_missing_sandbox_says_how_to_get_one(suite):
    error = suite["no_sandbox"]["error"]
    assert error["code"] == "no-sandbox"
    assert "sandbox=local()" in error["message"]
    assert suite.code_at(error["source"]) == 'await t.sandbox.run(["true"])'


@pytest.mark.parametrize(
    "name",
    ["forgot_send", "forgot_then_used", "forgot_in_check", "forgot_require", "forgot_task", "forgot_helper"],
)
def test_a_forgotten_await_is_an_error_at_its_line(suite, name):
    assert suite.outcome(name) == "not-awaited"
    assert f'"{name}"' in suite.code_at(suite[name]["error"]["source"])


def test_helpers_in_a_gather_that_was_not_awaited_are_an_error(suite):
    assert suite.outcome("forgot_gather") == "not-awaited"
    assert suite.code_at(suite["forgot_gather"]["error"]["source"]) == "async def ask(message):"


def test_a_failure_in_a_task_that_nobody_awaited_is_not_lost(suite):
    assert suite.code_at(suite["unheard_task"]["failed_check"]["source"]) == "assert 1 == 2"


def test_tasks_are_cancelled_with_the_eval_and_their_checks_go_nowhere(suite):
    suite.passes("leaves_a_task")
    assert not suite.warnings("teardown-failed")


def test_an_assert_in_a_hook_is_an_error(suite):
    error = suite["setup_asserts"]["error"]
    assert (error["code"], error["phase"]) == ("hook-raised", "eval.setup")
    assert not went_on(suite, "setup_asserts")
    assert went_on(suite, "torn_down")


def test_setup_can_skip_the_eval(suite):
    assert suite["setup_skips"]["skip_reason"] == "no licence"
    assert not went_on(suite, "setup_skips")


def test_prints_become_the_log(suite):
    assert suite.shown("prints")["log"] == [
        "from the loop",
        "from a thread",
        "from a pool",
        "logged",
        "unfinished",
    ]
    assert "from the loop" not in suite.finished.stdout + suite.finished.stderr


def test_a_long_log_keeps_its_start_and_its_end(suite):
    log = suite.shown("floods")["log"]
    assert (log[0], log[-1]) == ("0", "19999")
    assert len(log) < 6000
    assert any("dropped" in line for line in log)
