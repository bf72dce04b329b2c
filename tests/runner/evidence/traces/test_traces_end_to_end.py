import importlib.metadata
import shutil
import socket

import pytest
from packaging.requirements import Requirement

from tests.support.docker_images import debian_image
from tests.support.otlp import payload, span, whole_request

TRACER = """
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    def provider_for(endpoint=None, **batching):
        provider = TracerProvider(shutdown_on_exit=False)
        exporter = OTLPSpanExporter(endpoint and f"{endpoint}/v1/traces")
        provider.add_span_processor(BatchSpanProcessor(exporter, **batching))
        return provider

    def under(traceparent):
        return TraceContextTextMapPropagator().extract({"traceparent": traceparent})
"""


def write_project(project, agent, *, cases=1, options=""):
    """Each eval sends its own id. `agent` is the source of a module that defines `traced`."""
    project.write("tracer.py", TRACER)
    project.write("traced.py", agent)
    project.write(
        "experiments/main.py",
        f"""
        from proveout import Experiment, sandboxes
        from traced import traced

        experiment = Experiment(agent=traced, {options})
        """,
    )
    project.write(
        "evals/talk.py",
        f"""
        from proveout import evaluation
        from proveout.expect import equals

        @evaluation(cases=[{{"n": n}} for n in range({cases})])
        async def once(t, case):
            t.check((await t.send(t.eval_id)).text.strip(), equals("done"))
        """,
    )


def spans_by_eval(project, run):
    assert run.code == 0, run
    return {attempt["eval"]: project.show(attempt)["spans"] for attempt in run.attempts}


def names(spans):
    return [one["name"] for one in spans]


def test_concurrent_function_agents_each_get_their_own_spans(project):
    agent = """
        import asyncio

        from proveout import Event, Reply, agent
        from tracer import provider_for

        everyone = asyncio.Barrier(4)

        @agent
        async def traced(message, ctx):
            provider = provider_for(ctx.otlp_endpoint)
            tracer = provider.get_tracer("agent")
            tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": "call-1"}
            with tracer.start_as_current_span(message):
                tracer.start_span("search", attributes=tool).end()
                await everyone.wait()
            provider.shutdown()  # It blocks the event loop until the receiver has answered.
            return Reply("done", events=[
                Event("action.called", name="search", call_id="call-1", input={"for": message}),
                Event("action.result", call_id="call-1", output=f"found {message}"),
            ])
    """
    write_project(project, agent, cases=4)
    found = spans_by_eval(project, project.run())
    assert len(found) == 4
    for eval_id, (root, tool) in found.items():
        assert (root["name"], tool["kind"], tool["parent_id"]) == (eval_id, "tool", root["span_id"])
        assert eval_id in tool["input"]
        assert tool["output"] == f"found {eval_id}"


def test_a_long_lived_agent_shares_one_exporter_and_its_spans_are_told_apart(project, free_address):
    agent = f"""
        import threading

        from proveout import agent
        from tracer import provider_for, under

        provider = provider_for("http://{free_address}")
        tracer = provider.get_tracer("service")
        everyone = threading.Barrier(4, action=provider.force_flush)

        @agent
        def traced(message, ctx):
            tracer.start_span("housekeeping").end()
            tracer.start_span(message, under(ctx.traceparent)).end()
            everyone.wait()
            return "done"
    """
    write_project(project, agent, cases=4)
    project.write("proveout.toml", f'[tracing]\nlisten = "{free_address}"\n')
    found = spans_by_eval(project, project.run())
    assert [names(spans) for spans in found.values()] == [[eval_id] for eval_id in found]
    assert len(found) == 4


def test_a_listen_address_that_is_taken_stops_the_run(project):
    write_project(project, "from proveout import agent\ntraced = agent(lambda message, ctx: 'done')")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        project.write("proveout.toml", f'[tracing]\nlisten = "{address}"\n')
        run = project.cli("run")
    assert run.code == 2, run
    assert f"Cannot receive traces on {address}" in " ".join((run.stdout + run.stderr).split())


def test_bad_exports_are_warnings_and_secrets_in_spans_are_masked(project):
    agent = """
        import http.client
        import os

        from proveout import agent
        from tracer import provider_for

        def status(endpoint, body):
            connection = http.client.HTTPConnection(endpoint.removeprefix("http://"))
            connection.request("POST", "/v1/traces", body, {"content-type": "application/x-protobuf"})
            return connection.getresponse().status

        @agent
        def traced(message, ctx):
            statuses = [status(ctx.otlp_endpoint, body) for body in (b"garbage", bytes(100 * 2**20))]
            provider = provider_for(ctx.otlp_endpoint)
            leak = {"key": os.environ["OPENAI_API_KEY"]}
            provider.get_tracer("agent").start_span("call", attributes=leak).end()
            provider.shutdown()
            return "done" if statuses == [400, 413] else str(statuses)
    """
    write_project(project, agent)
    project.write("proveout.toml", '[judge]\nmodel = "unused"\napi_key_env = "OPENAI_API_KEY"\n')
    run = project.run(env={"OPENAI_API_KEY": "sk-not-a-real-key-0123456789"})
    ((call,),) = spans_by_eval(project, run).values()
    assert [warning["code"] for warning in run.warnings] == ["traces-malformed", "traces-too-large"]
    assert "not-a-real-key" not in call["attributes"]["key"]


def test_an_attempt_that_raises_keeps_its_spans_and_an_export_still_under_way(project):
    first, last = (whole_request(payload(span(n, name))) for n, name in enumerate(["first", "last"], 1))
    agent = f"""
        import socket
        import threading

        from proveout import agent

        @agent
        def traced(message, ctx):
            client = socket.create_connection(ctx.otlp_endpoint.removeprefix("http://").split(":"))
            client.sendall({first + last[:-1]!r})
            client.recv(1000)
            threading.Timer(0.1, client.sendall, [{last[-1:]!r}]).start()
            raise RuntimeError("the agent broke")
    """
    write_project(project, agent)
    (attempt,) = project.run().attempts
    assert attempt["verdict"] == "errored"
    assert names(project.show(attempt)["spans"]) == ["first", "last"]


def copy_distribution(name, folder, copied):
    """Copies an installed distribution and all that it requires."""
    distribution = importlib.metadata.distribution(name)
    if distribution.name in copied:
        return
    copied.add(distribution.name)
    for file in distribution.files:
        if file.parts[0] != ".." and file.suffix != ".pyc":
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file.locate(), folder / file)
    for requirement in map(Requirement, distribution.requires or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            copy_distribution(requirement.name, folder, copied)


@pytest.mark.docker
def test_the_sdk_exports_from_a_docker_sandbox_that_has_no_network(project):
    image = debian_image()
    agent = """
        from proveout.agents import command

        traced = command(["python3", "agent/main.py"])
    """
    write_project(project, agent, options=f"sandbox=sandboxes.docker({image!r}, network=False)")
    copied = set()
    for name in ("opentelemetry-exporter-otlp-proto-http", "requests", "urllib3"):
        copy_distribution(name, project.root / "agent", copied)
    project.write("agent/tracer.py", TRACER)
    project.write(
        "agent/main.py",
        """
        import os
        import socket

        from tracer import provider_for, under

        provider = provider_for()
        tracer = provider.get_tracer("agent")
        parent = os.environ["TRACEPARENT"]
        seen = {"interfaces": [name for _, name in socket.if_nameindex()], "parent": parent}
        with tracer.start_as_current_span("turn", under(parent), attributes=seen):
            tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat"}).end()
        provider.shutdown()
        print("done")
        """,
    )
    project.write(
        "evals/talk.py",
        """
        from proveout import evaluation
        from proveout.expect import includes

        @evaluation
        async def once(t):
            await t.sandbox.upload("agent", "agent")
            t.check((await t.send("go")).text, includes("done"))
        """,
    )
    ((turn, chat),) = spans_by_eval(project, project.run()).values()
    assert turn["attributes"] == {
        "interfaces": ["lo"],
        "parent": f"00-{turn['trace_id']}-{turn['parent_id']}-01",
    }
    assert (chat["name"], chat["kind"], chat["parent_id"]) == ("chat", "model", turn["span_id"])
