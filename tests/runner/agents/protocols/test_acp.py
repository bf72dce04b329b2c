"""acp(...), against an agent built on the protocol's own SDK, and one that writes whatever it is told to."""

import json
import sys
from pathlib import Path

import pytest

from proveout.testing import HttpError, ModelServer, Say, Tokens, ToolCall
from proveout_runner.agents.acp.transcript import Transcript, read_usage
from tests.runner.agents.protocols.outcomes import Outcomes
from tests.support.bubblewrap import WITHOUT_ISOLATION, need_bubblewrap
from tests.support.docker_images import debian_image
from tests.support.gateways import KEY

SDK_AGENT = Path(__file__).with_name("sdk_agent.py").read_text()
USAGE, PRICE = Tokens(input=100, cache_read=900, output=200), 0.00119

# Its message is Python, which it runs with the means to speak at hand.
PUPPET = """
import json, os, sys, time

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

def update(kind, /, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})

def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})

def spend(dollars):
    update("usage_update", used=1, size=2, cost={"amount": dollars, "currency": "USD"})

def end(reason="end_turn", **more):
    send(id=request["id"], result={"stopReason": reason, **more})

signed_in = "LOCKED" not in os.environ
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        version = int(os.environ.get("VERSION", 1))
        send(id=request["id"], result={"protocolVersion": version, "authMethods": [{"id": "api-key"}]})
    elif request["method"] == "authenticate":
        signed_in = request["params"]["methodId"] == "api-key"
        send(id=request["id"], result={})
    elif not signed_in:
        send(id=request["id"], error={"code": -32000, "message": "Authentication required"})
    elif request["method"] == "session/new":
        send(id=request["id"], result={"sessionId": "s"})
    elif request["method"] == "session/prompt":
        exec(request["params"]["prompt"][0]["text"])
"""

EVALS = """
from proveout import evaluation
from proveout.expect import equals, includes

@evaluation
async def sdk_solves(t):
    first = await t.send("Write it.", files=["notes.txt"])
    t.check(first.text, equals("Written."))
    first.called_tool("shell", input={"command": "echo one > out.txt; echo ok"})
    second = await t.send("Add to it.")
    t.check([event.status for event in second.events if event.type == "action.result"], equals(["failed"]))
    t.check(await t.sandbox.read("out.txt"), equals("one\\ntwo\\n"))
    t.sandbox.file_changed("out.txt")
    t.check((await t.new_session().send("Hello.")).text, equals("Hello to you."))

@evaluation
async def sdk_drops(t):
    await t.send("Drop.")

@evaluation
async def sdk_spends(t):
    await t.send("Go on for ever.")

@evaluation
async def puppet_reports(t):
    usage = dict(inputTokens=1000, cachedReadTokens=900, outputTokens=200, totalTokens=1200)
    first = await t.send(f"print('Starting up'); say('hi \\\\ud800'); spend(0.25); end(usage={usage})")
    t.check(first.text, equals("hi \\ufffd"))
    first.used_no_tools()
    asks = "send(id='a', method='fs/read_text_file', params={}); say(input()); spend(0.35); end()"
    t.check((await t.send(asks)).text, includes("-32601"))
    await t.send("end()")
    t.sandbox.no_failed_commands()

@evaluation
async def puppet_refuses(t):
    t.check((await t.send("end('refusal')")).status, equals("failed"))
    t.sandbox.no_failed_commands()

@evaluation
async def puppet_garbles(t):
    await t.send('''print('{"params": {"update": {"sessionUpdate": "tool_ca'); end()''')
    t.used_no_tools()

@evaluation
async def puppet_exits(t):
    await t.send("sys.exit('Out of cheese')")

@evaluation
async def puppet_floods(t):
    await t.send("while True: sys.stdout.write('x' * 2**20)")

@evaluation
async def puppet_overspends(t):
    await t.send("update('tool_call', toolCallId='1', title='Dig', kind='search'); spend(2); time.sleep(600)")

@evaluation
async def plain(t):
    t.check((await t.send("say('Here.'); end()")).text, equals("Here."))
"""


def shell(command, text=""):
    return Say(text, tool_calls=[ToolCall("shell", {"command": command})], usage=USAGE)


class Model:
    def __init__(self):
        self.was_down = False

    def __call__(self, request):
        after_tool = request.body["messages"][-1]["role"] == "tool"
        match request.prompt.split()[0]:
            case "Write" if not self.was_down:
                self.was_down = True
                return HttpError(503, headers={"retry-after": "0"})
            case "Write":
                return Say("Written.", usage=USAGE) if after_tool else shell(WRITE, "Let me see.")
            case "Add":
                return Say("Added.", usage=USAGE) if after_tool else shell("echo two >> out.txt; false")
            case "Drop.":
                return Say("Half of it", drop=True) if after_tool else shell("touch ran")
            case "Go":
                return Say(tool_calls=[ToolCall("shell", {"command": "wait"})], usage=Tokens(output=10**6))
        return Say("Hello to you.", usage=USAGE)


WRITE = "echo one > out.txt; echo ok"


def write_experiment(project, name, source, evals, arguments="", sandbox="local(network=False)"):
    argv = [sys.executable, "-c", source] if source else ["no-such-agent"]
    project.write(
        f"experiments/{name}.py",
        f"""
        from proveout import Experiment
        from proveout.agents import acp
        from proveout.sandboxes import local

        experiment = Experiment(
            agent=acp({argv!r}, {arguments}),
            model="small",
            sandbox={sandbox},
            attempt_budget=1.0,
            evals=lambda eval_id: eval_id.startswith("e/{evals}"),
        )
        """,
    )


@pytest.fixture(scope="module")
def server():
    with ModelServer(Model(), api_key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def outcomes(shared_project, server):
    need_bubblewrap()
    project = shared_project
    project.write("evals/e.py", EVALS)
    project.write("notes.txt", "Notes.")
    servers = {"db": {"command": "db-server", "env": {"DB_TOKEN": "tok-0123456789"}}}
    model = f"base_url={server.base_url!r}, api_key_env='DOOR', mcp_servers={servers}"
    write_experiment(project, "sdk", SDK_AGENT, "sdk", model)
    write_experiment(project, "puppet", PUPPET, "puppet")
    write_experiment(project, "missing", "", "plain")
    write_experiment(project, "newer", PUPPET, "plain", "env={'VERSION': '2'}")
    write_experiment(project, "locked", PUPPET, "plain", "env={'LOCKED': '1'}")
    write_experiment(project, "unlocked", PUPPET, "plain", "env={'LOCKED': '1'}, auth_method='api-key'")
    return Outcomes(project, project.run())


def test_the_sdks_agent_solves_a_task_over_two_turns_offline_and_all_equals_what_was_served(outcomes, server):
    line = outcomes.assert_passed("sdk", "solves")
    assert (line["usage"]["input"], line["usage"]["cache_read"], line["usage"]["output"]) == (500, 4500, 1000)
    assert line["cost"] == pytest.approx(5 * PRICE) and not line["cost_is_partial"]
    evidence = outcomes.evidence("sdk", "solves")
    first = evidence["turns"][0]
    kinds = ["message", "action.called", "action.result", "message"]
    assert [event["type"] for event in first["events"]] == kinds
    assert first["events"][0]["text"] == "Let me see." and first["events"][2]["output"] == "ok\n"
    (served,) = (call for call in server.tool_calls if call.arguments == {"command": WRITE})
    assert first["events"][1]["call_id"] == served.id
    assert len(first["retries"]) == 1
    assert "shell-agent 1.2.3" in json.dumps(evidence) and "tok-0123456789" not in json.dumps(evidence)


@pytest.mark.docker
def test_a_conversation_goes_both_ways_in_docker(project):
    project.write("evals/e.py", EVALS)
    project.write(
        "experiments/main.py",
        f"""
        from proveout import Experiment, agents, sandboxes

        agent = agents.acp(["python3", "-c", {PUPPET!r}])
        sandbox = sandboxes.docker(image={debian_image()!r}, network=False)
        experiment = Experiment(agent=agent, sandbox=sandbox, evals="e/puppet_reports")
        """,
    )
    assert project.run().verdicts == {"e/puppet_reports": "passed"}


@pytest.mark.parametrize("kind", ["acp", "command"])
def test_a_new_version_of_the_program_ends_reuse(project, kind):
    def write(version):
        argv = [sys.executable, "-c", PUPPET] if kind == "acp" else ["echo", "Here."]
        more = ", allow_unisolated=True" if kind == "acp" else ""
        project.write(
            "experiments/main.py",
            f"""
            from proveout import Experiment, agents, sandboxes

            agent = agents.{kind}({argv!r}, version={version!r}{more})
            experiment = Experiment(agent=agent, sandbox=sandboxes.local(), evals="e/plain")
            """,
        )

    project.write("evals/e.py", EVALS)
    write("1")
    assert [(line["verdict"], line["agent_version"]) for line in project.run().attempts] == [("passed", "1")]
    write("2")
    (planned,) = (line for line in project.run("--dry-run").lines if line["type"] == "plan")
    assert "agent version" in planned["reason"]


def test_a_session_gets_the_model_the_mcp_servers_and_links_to_files_and_a_new_one_is_empty(outcomes, server):
    by_word = {request.prompt.split()[0]: request for request in server.requests}
    assert {request.model for request in server.requests} == {"small"}
    assert by_word["Write"].body["messages"][0]["content"] == '[["db", "db-server", "DB_TOKEN"]]'
    assert by_word["Write"].prompt.startswith("Write it. file:///")
    assert by_word["Write"].prompt.endswith("/notes.txt")
    # The try that met the rate limit left nothing in the history.
    assert [len(by_word[word].body["messages"]) for word in ("Write", "Add", "Hello.")] == [4, 8, 2]


def test_an_answer_that_is_dropped_after_a_tool_ran_is_not_retried(outcomes, server):
    assert outcomes.error("sdk", "drops")[0] == "model-stream-broken"
    assert sum(request.prompt == "Drop." for request in server.requests) == 2
    assert outcomes.line("sdk", "drops")["cost"] == pytest.approx(PRICE)


def test_the_attempt_budget_stops_a_turn_by_the_wire_or_by_the_agents_own_account(outcomes):
    for experiment, name, cost in [("sdk", "spends", 5.0), ("puppet", "overspends", 2.0)]:
        assert outcomes.error(experiment, name)[0] == "attempt-budget-spent"
        assert outcomes.line(experiment, name)["cost"] == pytest.approx(cost)
    (turn,) = outcomes.evidence("puppet", "overspends")["turns"]
    assert [(event["name"], event["canonical"]) for event in turn["events"]] == [("Dig", "grep")]


def test_a_sessions_running_cost_counts_once_and_stray_output_is_only_noted(outcomes):
    line = outcomes.assert_passed("puppet", "reports")
    assert line["cost"] == pytest.approx(0.35)
    assert (line["usage"]["input"], line["usage"]["cache_read"]) == (100, 900)
    assert "agent-output-unreadable" in [warning["code"] for warning in outcomes.run.warnings]


def test_a_refused_turn_has_failed_and_proves_no_absence(outcomes):
    checks = outcomes.evidence("puppet", "refuses")["checks"]
    assert [check["outcome"] for check in checks] == ["passed", "unavailable"]


def test_after_a_lost_update_nothing_is_claimed_about_tools(outcomes):
    assert outcomes.line("puppet", "garbles")["verdict"] == "errored"


@pytest.mark.parametrize(
    ("experiment", "name", "code", "words"),
    [
        ("puppet", "exits", "agent-exited", "Out of cheese"),
        ("puppet", "floods", "agent-reply-too-large", "32 MiB"),
        ("missing", "", "agent-exited", "no-such-agent"),
        ("newer", "", "agent-protocol-error", "version 2"),
        ("locked", "", "agent-key-rejected", "api-key"),
    ],
)
def test_a_failure_names_its_cause(outcomes, experiment, name, code, words):
    found, message = outcomes.error(experiment, name)
    assert found == code and words in message


def test_auth_method_signs_in(outcomes):
    outcomes.assert_passed("unlocked")


def test_an_unisolated_sandbox_is_refused_unless_it_is_allowed(project):
    project.write("evals/e.py", EVALS)
    write_experiment(project, "refused", PUPPET, "plain", sandbox="local()")
    write_experiment(project, "allowed", PUPPET, "plain", "allow_unisolated=True", sandbox="local()")
    outcomes = Outcomes(project, project.run(env=WITHOUT_ISOLATION))
    assert outcomes.error("refused")[0] == "provider-unavailable"
    outcomes.assert_passed("allowed")


def test_updates_of_a_call_fill_it_in_and_an_id_that_is_used_again_is_a_new_call():
    transcript = Transcript()
    diff = {"type": "diff", "path": "a", "newText": "x"}
    for update in [
        {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "Preparing"},
        {"sessionUpdate": "tool_call_update", "toolCallId": "1", "kind": "edit", "rawInput": {"path": "a"}},
        {"sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "completed", "content": [diff]},
        {"sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "completed"},
        {
            "sessionUpdate": "tool_call",
            "toolCallId": "1",
            "title": "Look",
            "kind": "read",
            "status": "failed",
        },
        {"sessionUpdate": "something_new", "content": 7},
        None,
    ]:
        transcript.add(update)
    reply = transcript.reply("end_turn")
    assert reply.reports_events and reply.events[0].input_json == '{"path":"a"}'
    assert [(event.canonical, event.status) for event in reply.events] == [
        ("file_write", ""),
        ("file_write", "completed"),
        ("file_read", ""),
        ("file_read", "failed"),
    ]


@pytest.mark.parametrize(("taken", "given"), [(100, 200), (1000, 200), (100, 150), (1000, 150)])
def test_usage_is_put_into_disjoint_buckets_however_the_agent_counts(taken, given):
    counts = {"inputTokens": taken, "outputTokens": given, "totalTokens": 1200}
    usage = read_usage(counts | {"cachedReadTokens": 900, "thoughtTokens": 50})
    assert (usage.input, usage.cache_read, usage.output, usage.reasoning) == (100, 900, 200, 50)


def test_a_model_that_the_agent_does_not_offer_halts_the_experiment(project):
    write_experiment(project, "sdk", SDK_AGENT, "sdk")
    path = project.root / "experiments/sdk.py"
    path.write_text(path.read_text().replace('model="small"', 'model="huge"'))
    project.write(
        "evals/e.py",
        """
        from proveout import evaluation

        @evaluation
        async def sdk_asks(t):
            (await t.send("Hello.")).succeeded()
        """,
    )
    error = project.run().attempts[0]["error"]
    assert (error["code"], error["owner"]) == ("model-not-selected", "infrastructure")
    assert "It offers: small, large." in error["message"]
