import base64
import gzip
import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from proveout._json.attempts import attempt_line
from proveout._otlp import ExportError, read_settings
from proveout.reporters import otlp
from proveout_protos.model_pb2 import VERDICT_PASSED, Attempt

KEY = "sk-live-0123456789abcdefghij"


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    """Takes OTLP over HTTP and gRPC. Over HTTP it first answers with each of `statuses`."""

    def __init__(self):
        self.requests, self.heads, self.statuses = [], [], []
        self.response = ExportTraceServiceResponse()

    def Export(self, request, context):
        self.heads.append(dict(context.invocation_metadata()))
        self.requests.append(request)
        return self.response

    def post(self, head, body):
        self.heads.append(head)
        if self.statuses:
            return self.statuses.pop(0), b""
        body = gzip.decompress(body) if head.get("content-encoding") == "gzip" else body
        if head["content-type"] == "application/json":
            document = json.loads(body)
            for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
                for key in ("traceId", "spanId"):
                    span[key] = base64.b64encode(bytes.fromhex(span[key])).decode()
            self.requests.append(json_format.ParseDict(document, ExportTraceServiceRequest()))
            return 200, json_format.MessageToJson(self.response).encode()
        self.requests.append(ExportTraceServiceRequest.FromString(body))
        return 200, self.response.SerializeToString()

    @property
    def spans(self):
        return [span for request in self.requests for span in request.resource_spans[0].scope_spans[0].spans]


@pytest.fixture
def collector(monkeypatch):
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            head = {name.lower(): value for name, value in self.headers.items()} | {"path": self.path}
            status, body = collector.post(head, self.rfile.read(int(head["content-length"])))
            self.send_response(status)
            self.send_header("content-length", str(len(body)))
            self.send_header("location", "/moved")
            self.send_header("retry-after", "0")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    monkeypatch.setattr("os.environ", {"no_proxy": "127.0.0.1"})
    over_grpc = grpc.server(ThreadPoolExecutor(1), options=[("grpc.enable_http_proxy", 0)])
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, over_grpc)
    collector.grpc_url = f"http://127.0.0.1:{over_grpc.add_insecure_port('127.0.0.1:0')}"
    over_grpc.start()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as over_http:
        collector.url = f"http://127.0.0.1:{over_http.server_port}"
        threading.Thread(target=over_http.serve_forever, args=(0.01,)).start()
        yield collector
        over_http.shutdown()
    over_grpc.stop(None).wait()


def values(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


def report(reporter, attempts, **fields):
    reporter.on_start("run")
    for number in range(attempts):
        attempt = Attempt(eval=f"e/{number}", locator=f"@{number}", verdict=VERDICT_PASSED, **fields)
        reporter.on_attempt(attempt_line(attempt))
    reporter.on_result({})


def write_project(project, *, of_experiment="", of_eval=""):
    project.env["MY_API_KEY"] = KEY
    project.write(
        "experiments/x.py",
        f"""
        from proveout import Experiment, Reply, Usage
        from proveout.reporters import otlp


        def agent(text, ctx):
            return Reply(text, cost=0.5, usage=Usage(input=100, cache_read=900, output=200))


        experiment = Experiment(agent=agent, model="m", reporters=[{of_experiment}])
        """,
    )
    project.write(
        "evals/e.py",
        f"""
        import os

        from proveout import evaluation
        from proveout.expect import includes
        from proveout.reporters import otlp


        @evaluation(reporters=[{of_eval}])
        async def good(t):
            await t.send("hello")
            t.score("style", 0.25)
            t.succeeded()


        @evaluation
        async def bad(t):
            t.check((await t.send("rain")).text, includes("sunny"))


        @evaluation
        async def leaks(t):
            raise RuntimeError(os.environ["MY_API_KEY"])
        """,
    )


def test_a_run_arrives_as_traces_with_scores_by_way_of_the_standard_variables(project, collector):
    write_project(project)
    project.write("proveout.toml", 'reporters = ["proveout.reporters:otlp"]')
    project.write(".env", f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.url}/base/")
    env = {
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Basic%20abc==, x-team=a",
        "OTEL_SERVICE_NAME": "evals",
    }

    done = project.run(env=env)

    assert (done.warnings, len(collector.spans)) == ([], 3)
    head = collector.heads[0]
    assert (head["path"], head["authorization"], head["x-team"]) == ("/base/v1/traces", "Basic abc==", "a")
    assert values(collector.requests[0].resource_spans[0].resource.attributes) == {"service.name": "evals"}
    bad, good, leaks = sorted(collector.spans, key=lambda span: span.name)
    line = done.attempt("e/good")
    assert (good.end_time_unix_nano - good.start_time_unix_nano) / 1e9 == pytest.approx(
        line["duration"], abs=1e-6
    )
    assert values(good.attributes).items() >= {
        ("proveout.locator", line["locator"]),
        ("proveout.cost", 0.5),
        ("proveout.scores.style", 0.25),
        ("gen_ai.request.model", "m"),
        ("gen_ai.usage.input_tokens", 1000),
    }
    results = [values(event.attributes) for event in good.events]
    assert {"gen_ai.evaluation.name": "style", "gen_ai.evaluation.score.value": 0.25} in results
    assert "sunny" in values(bad.events[0].attributes)["gen_ai.evaluation.explanation"]
    assert (bad.status.code, leaks.status.code) == (Status.STATUS_CODE_UNSET, Status.STATUS_CODE_ERROR)
    assert "proveout.cost" not in values(leaks.attributes)
    assert (KEY in str(leaks), "[masked]" in leaks.status.message) == (False, True)
    assert len({span.trace_id for span in collector.spans}) == 3


def test_a_reporter_hears_what_it_is_attached_to_and_adding_one_runs_nothing_again(project, collector):
    write_project(project, of_eval=f"otlp({collector.url!r})")
    project.run()
    (first,) = collector.spans
    assert first.name == "e/good"

    write_project(project, of_experiment=f"otlp(endpoint={collector.url!r}, headers={{'x-key': 'k'}})")
    assert project.run().result["counts"]["reused"] == 2
    again = {span.name: span for span in collector.spans[1:]}
    assert (len(again), again["e/good"].trace_id, collector.heads[-1]["x-key"]) == (3, first.trace_id, "k")


def test_a_reporter_that_is_declared_beside_the_agent_runs_nothing_again(project, collector):
    write_project(project)
    agent = "from proveout import Experiment\ndef mine(text, ctx): return text\n"
    project.write("experiments/x.py", f"{agent}experiment = Experiment(agent=mine)")
    project.run("x", "e/good")
    project.write(
        "experiments/x.py",
        f"import os\nfrom proveout.reporters import otlp\n{agent}"
        f"collector = otlp({collector.url!r}, headers={{'x-key': os.environ['MY_API_KEY']}})\n"
        "experiment = Experiment(agent=mine, reporters=[collector])",
    )
    assert project.run("x", "e/good").attempt("e/good")["reused"]
    assert collector.heads[0]["x-key"] == KEY


def test_a_collector_that_refuses_is_a_warning_that_shows_no_secret(project, collector):
    collector.statuses = [401] * 5
    endpoint = collector.url.replace("//", "//user:hunter2@") + "?token=hunter3"
    write_project(project, of_experiment=f"otlp({endpoint!r})")

    done = project.run("x", "e/good")

    (warning,) = done.warnings
    assert (done.code, warning["code"]) == (0, "reporter-failed")
    assert f"did not reach {collector.url}/v1/traces: 1 (HTTP 401)" in warning["message"]


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_each_protocol_delivers_in_batches_and_counts_what_was_rejected(collector, monkeypatch, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    reporter = otlp(collector.grpc_url if protocol == "grpc" else collector.url, headers={"X-Key": "k"})

    report(reporter, 600)
    assert [span.name for span in collector.spans] == [f"e/{number}" for number in range(600)]
    assert {(len(span.trace_id), len(span.span_id)) for span in collector.spans} == {(16, 8)}
    assert 3 <= len(collector.requests) < 20
    assert collector.heads[0]["x-key"] == "k"

    collector.response.partial_success.rejected_spans = 1
    collector.response.partial_success.error_message = "too old"
    with pytest.raises(ExportError, match=r": 1 \(rejected: too old\)"):
        report(reporter, 1)


def test_attempts_outlast_an_outage_without_a_try_for_each(collector):
    collector.statuses = [503, 429, 502, 503]
    report(otlp(collector.url), 300)
    assert (len(collector.spans), len(collector.heads)) == (300, 4 + 2)


def test_a_redirect_is_not_followed(collector):
    collector.statuses = [307]
    with pytest.raises(ExportError, match="HTTP 307"):
        report(otlp(collector.url), 1)
    assert len(collector.heads) == 1


def test_reused_attempts_can_be_left_out_and_the_reporter_switched_off(collector, monkeypatch):
    report(otlp(collector.url, reused=False), 1, reused=True)
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    report(otlp(collector.url), 1)
    assert collector.heads == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "reason"), [("http/protobuf", "ConnectionError"), ("grpc", "gRPC UNAVAILABLE")]
)
def test_a_collector_that_is_down_is_counted_and_no_log_shows_a_secret(monkeypatch, caplog, protocol, reason):
    variables = {"OTEL_EXPORTER_OTLP_TIMEOUT": "1500", "OTEL_EXPORTER_OTLP_HEADERS": "cookie=a=1;b=hunter2"}
    monkeypatch.setattr("os.environ", {"no_proxy": "127.0.0.1", **variables})
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}?token=hunter3"
        with pytest.raises(ExportError, match=rf": 2 \({reason}\)") as failure:
            report(otlp(endpoint, protocol=protocol), 2)
    assert "hunter" not in caplog.text + str(failure.value)


def test_the_users_own_tracer_provider_is_left_alone(project, collector):
    project.write(
        "tracing.py",
        """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


        class Late:
            def on_attempt(self, attempt):
                self.provider, self.spans = TracerProvider(), InMemorySpanExporter()
                self.provider.add_span_processor(SimpleSpanProcessor(self.spans))
                trace.set_tracer_provider(self.provider)

            def on_result(self, result):
                assert trace.get_tracer_provider() is self.provider
                trace.get_tracer("mine").start_span("mine").end()
                with open("spans.txt", "w") as file:
                    print(*(span.name for span in self.spans.get_finished_spans()), file=file)
        """,
    )
    write_project(project)
    project.write("proveout.toml", 'reporters = ["proveout.reporters:otlp", "tracing:Late"]')

    done = project.run("x", "e/good", env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})

    assert (done.warnings, [span.name for span in collector.spans]) == ([], ["e/good"])
    assert (project.root / "spans.txt").read_text() == "mine\n"


def test_the_sampler_and_limits_that_are_set_for_the_users_traces_drop_nothing(collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    monkeypatch.setenv("OTEL_ATTRIBUTE_COUNT_LIMIT", "1")
    report(otlp(collector.url), 1)
    assert values(collector.spans[0].attributes).keys() >= {"proveout.eval", "proveout.verdict"}


@pytest.mark.parametrize("place", ["experiment", "settings"])
def test_without_the_extra_nothing_runs_and_the_message_says_how_to_install_it(project, place):
    write_project(project, of_experiment="otlp()" if place == "experiment" else "")
    if place == "settings":
        project.write("proveout.toml", 'reporters = ["proveout.reporters:otlp"]')
    project.write("site/sitecustomize.py", "import sys\nsys.modules['opentelemetry.exporter'] = None")

    done = project.run(env={"PYTHONPATH": str(project.root / "site")})

    assert (done.code, done.attempts) == (2, [])
    assert "pip install 'proveout[otlp]'" in done.result["error"]["message"]


def settings(endpoint=None, headers=None, **variables):
    environ = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
    return read_settings(environ, endpoint, headers or {}, None)


def test_arguments_come_before_the_variables_for_traces_and_those_before_the_general_ones():
    variables = {"ENDPOINT": "http://general", "TRACES_ENDPOINT": "http://traces/in", "HEADERS": "a=1,b=1"}
    assert settings(**variables).url == "http://traces/in"
    given = settings("https://given/v1/traces", {"B": "2"}, **variables)
    assert (given.url, given.headers) == ("https://given/v1/traces", {"a": "1", "b": "2"})
    assert settings(TIMEOUT="9000", TRACES_TIMEOUT="1500").timeout == 1.5
    assert settings(PROTOCOL="grpc", ENDPOINT="host:4317").url == "https://host:4317"
    assert settings(PROTOCOL="grpc", ENDPOINT="host:4317", INSECURE="true").url == "http://host:4317"


@pytest.mark.parametrize(
    "variables",
    [{"HEADERS": "secret"}, {"HEADERS": "a=secret%0A!"}, {"ENDPOINT": "secret:4318"}, {"TIMEOUT": "5s"}],
)
def test_wrong_settings_are_refused_without_showing_a_secret(variables):
    with pytest.raises(ValueError, match="must be") as refusal:
        settings(**variables)
    assert "secret" not in str(refusal.value)


def test_a_login_in_netrc_is_not_sent_to_the_collector(collector, tmp_path):
    (tmp_path / "netrc").write_text("default login me password for-another-host")
    os.environ["NETRC"] = str(tmp_path / "netrc")

    report(otlp(collector.url, headers={"authorization": "Bearer mine"}), 1)
    report(otlp(collector.url), 1)
    report(otlp(collector.url.replace("//", "//a:b@")), 1)

    assert [head.get("authorization") for head in collector.heads] == ["Bearer mine", None, "Basic YTpi"]


def test_https_trusts_the_authorities_that_openssls_variable_names(collector, tmp_path):
    os.environ["SSL_CERT_FILE"] = str(tmp_path / "gone.pem")
    os.environ["OTEL_EXPORTER_OTLP_TIMEOUT"] = "200"

    with pytest.raises(ExportError, match=r"gone\.pem"):
        report(otlp(collector.url.replace("http:", "https:")), 1)
