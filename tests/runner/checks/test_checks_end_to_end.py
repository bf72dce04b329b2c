"""Real evals, run through the command line."""

import pytest

from tests.support.project import Project

AGENT = """
    from proveout import Event, Experiment, Reply, Usage, agent

    @agent
    async def scripted(message, ctx):
        if message == "silent":
            return "Hello."
        if message == "idle":
            return Reply("Hello.", events=[], usage=Usage(input=1, output=1), cost=0)
        if message == "deploy":
            call = Event("action.called", name="deploy", call_id="1", input={})
            return Reply("May I?", events=[call, Event("input.requested", call_id="1", text="Deploy?")])
        if message == "no":
            return Reply("Stopped.", events=[Event("action.result", call_id="1", status="rejected")])
        events = [
            Event("skill.loaded", name="forecasts"),
            Event("action.called", name="get_weather", call_id="1", input={"city": "Brooklyn", "days": 1}),
            Event("action.result", call_id="1", output="sunny"),
            {"type": "action.called", "name": "Bash", "call_id": "2", "input": {"command": "false"}},
            {"type": "action.result", "call_id": "2", "status": "failed"},
            Event("subagent.called", name="critic"),
        ]
        usage = Usage(input=100, cache_read=900, output=200)
        return Reply("It is sunny.", data={"sky": "clear"}, events=events, usage=usage)

    experiment = Experiment(agent=scripted, model="priced")
"""

# A check, and the messages after which it passes, fails and is unavailable. None sends nothing.
ON_EVIDENCE = [
    ("succeeded()", "work", "deploy", None),
    ("parked()", "deploy", "work", None),
    ("message_includes('sunny')", "work", "idle", None),
    ("called_tool('get_weather', input={'city': re.compile('brook', re.I)})", "work", "idle", "silent"),
    ("not_called_tool('shell')", "idle", "work", "silent"),
    ("tool_order('get_weather', 'shell')", "work", "idle", "silent"),
    ("used_no_tools()", "idle", "work", "silent"),
    ("max_tool_calls(1)", "deploy", "work", "silent"),
    ("no_failed_actions()", "idle", "work", "silent"),
    ("called_subagent('critic')", "work", "idle", "silent"),
    ("loaded_skill('forecasts')", "work", "idle", "silent"),
    ("event('input.requested')", "deploy", "idle", "silent"),
    ("not_event('action.called')", "idle", "work", "silent"),
    ("event_order('skill.loaded', 'subagent.called')", "work", "idle", "silent"),
    ("max_tokens(1199)", "idle", "work", "silent"),
    ("max_cost(0.00118)", "idle", "work", "silent"),
    ("output_equals({'sky': 'clear'})", "work", "idle", None),
    ("output_matches({'required': ['sky']})", "work", "idle", None),
]

EVALS = """
    import asyncio

    from proveout import evaluation
    from proveout.expect import *

    @evaluation
    async def matchers_pass(t):
        turn = await t.send("work")
        for matcher in (includes("sunny"), excludes("rain"), equals("It is sunny."), matches("sun+y")):
            t.check(turn, matcher)
        t.check(turn, schema({"required": ["sky"]}))
        t.check(turn.text, similarity("It is funny.")).at_least(0.9)
        await t.require(turn.events, satisfies(lambda events: events[3].canonical == "shell"))

    @evaluation
    async def misses(t):
        turn = await t.send("work")
        t.check(turn.text, includes("rain"))
        await t.require(turn.data, equals({"sky": "grey"}))
        t.check("not reached", includes("reached"))

    @evaluation
    async def scored(t):
        await t.send("silent")
        with t.group("style"):
            t.check("a", equals("b")).soft().points(2)
            t.score("brevity", 0.5)
        t.used_no_tools().optional()
        t.succeeded().named("ends well")

    @evaluation
    async def not_a_number(t):
        t.score("x", float("nan"))

    @evaluation
    async def asserts_a_handle(t):
        await t.send("idle")
        assert t.called_tool("get_weather")

    @evaluation
    async def forgets_await(t):
        t.check(t.send("work"), excludes("rain"))

    @evaluation
    async def asserts(t):
        assert (await t.send("idle")).text == "Goodbye.", "it should leave"

    @evaluation
    async def sessions(t):
        other = t.new_session()
        await asyncio.gather(t.send("work"), other.send("idle"))
        other.used_no_tools()
        other.called_tool("get_weather")
        t.called_tool("get_weather", count=1)

    @evaluation
    async def asks(t):
        first = await t.send("deploy")
        second = await t.respond("no")
        first.parked()
        first.called_tool("deploy", status="pending")
        second.succeeded()
        t.succeeded()
        t.called_tool("deploy", status="rejected")
        t.no_failed_actions()

    @evaluation
    async def checks_nothing(t):
        await t.send("idle")
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.write("proveout.toml", "[prices.priced]\ninput = 1.0\ncache_read = 0.1\noutput = 5.0\n")
    project.write("experiments/scripted.py", AGENT)
    project.write("evals/basic.py", EVALS)
    functions = [
        f"@evaluation\nasync def {check.partition('(')[0]}_{verdict}(t):\n"
        + (f"    await t.send({message!r})\n" if message else "")
        + f"    t.{check}\n"
        for check, *messages in ON_EVIDENCE
        for verdict, message in zip(("passed", "failed", "errored"), messages, strict=True)
    ]
    project.write("evals/evidence.py", "\n".join(["import re\nfrom proveout import evaluation", *functions]))
    yield project
    project.close()


@pytest.fixture(scope="module")
def run(project):
    return project.run()


def line_of(project, text):
    lines = (project.root / "evals/basic.py").read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if text in line)
    return {"file": "evals/basic.py", "line": number}


def outcomes(project, run, name):
    return [check["outcome"] for check in project.show(run.attempt(name))["checks"]]


def test_every_check_on_evidence_passes_fails_and_is_unavailable(run):
    verdicts = {name: verdict for name, verdict in run.verdicts.items() if name.startswith("evidence/")}
    assert len(verdicts) == 3 * len(ON_EVIDENCE)
    assert verdicts == {name: name.rpartition("_")[2] for name in verdicts}
    errors = {run.attempt(name)["error"]["code"] for name in verdicts if name.endswith("errored")}
    assert errors == {"check-unavailable"}


def test_matchers_take_a_real_turn(project, run):
    assert outcomes(project, run, "basic/matchers_pass") == ["passed"] * 7


def test_a_failed_check_says_what_was_expected_and_seen_and_where(project, run):
    first, required = project.show(run.attempt("basic/misses"))["checks"]
    assert (first["expected"], first["seen"]) == ("a value that includes 'rain'", "'It is sunny.'")
    assert first["source"] == line_of(project, 'includes("rain")')
    assert required["seen"] == "at ['sky']: 'clear' instead of 'grey'"
    assert run.attempt("basic/misses")["failed_check"]["name"] == "includes('rain')"


def test_soft_and_optional_checks_only_score_unless_the_run_is_strict(project, run):
    attempt = run.attempt("basic/scored")
    assert (attempt["verdict"], attempt["score"], attempt["scores"]) == (
        "passed",
        0.375,
        {"style/brevity": 0.5},
    )
    assert project.run("scripted", "basic/scored", "--strict").verdicts == {"basic/scored": "failed"}


def test_a_score_that_is_not_a_number_is_an_error_and_the_json_stays_valid(project, run):
    attempt = run.attempt("basic/not_a_number")
    assert (attempt["verdict"], attempt["error"]["code"]) == ("errored", "check-unavailable")
    assert "NaN" not in run.stdout + project.cli("show", attempt["locator"], "--json").stdout


@pytest.mark.parametrize(
    ("name", "code", "advice"),
    [
        ("asserts_a_handle", "assert t.called", "without `assert`"),
        ("forgets_await", "t.check(t.send", "await"),
    ],
)
def test_a_mistake_is_an_error_on_its_line(project, run, name, code, advice):
    error = run.attempt(f"basic/{name}")["error"]
    assert advice in error["message"] and error["source"] == line_of(project, code)


def test_an_assertion_is_a_failed_check(project, run):
    check = run.attempt("basic/asserts")["failed_check"]
    assert "it should leave" in check["seen"] and check["source"] == line_of(project, "Goodbye")


def test_a_session_is_checked_apart_from_the_others(project, run):
    assert outcomes(project, run, "basic/sessions") == ["passed", "failed", "passed"]


def test_a_request_for_input_parks_the_turn_until_it_is_answered(project, run):
    shown = project.show(run.attempt("basic/asks"))
    assert [check["outcome"] for check in shown["checks"]] == ["passed"] * 6
    assert [(turn["status"], turn["responds_to"]) for turn in shown["turns"]] == [
        ("waiting", None),
        ("completed", "1"),
    ]


def test_an_eval_with_no_check_is_errored(run):
    line = run.attempt("basic/checks_nothing")
    assert (line["verdict"], line["error"]["code"]) == ("errored", "no-checks")
