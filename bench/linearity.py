"""Each reader's processor time and memory, on an input of a usual size and on one ten times as large."""

import gc
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from proveout import load_cases
from proveout._project.root import load_project
from proveout._sdk.junit import read_report
from proveout_common.model_apis.bodies import decode
from proveout_common.model_apis.formats.reading import Meter
from proveout_core import SpanPool, decode_spans
from proveout_judge.answers import read_answer
from proveout_runner.agents import http
from proveout_runner.agents.acp import transcript as acp_transcript
from proveout_runner.agents.coding.codex import CodexTranscript
from proveout_runner.agents.coding.transcript import ModelCall, Reader
from proveout_sandbox.providers.cloud.text_stream import LineReader, LineWriter

# Linear is 10, and quadratic 100. Caches and the garbage collector account for some of the gap.
MOST_GROWTH = 20
WORDS = "the quick brown fox jumps over the lazy dog " * 5


class Work(NamedTuple):
    usual: int
    unit: str
    file: str
    make: Callable[[int], str | bytes]
    # Returns how many units it found, so that a reader that gave up cannot pass for a fast one.
    read: Callable[[Path], int]


def lines(make: Callable[[int], object], before: str = "", after: str = "\n") -> Callable[[int], str]:
    return lambda count: "".join(before + json.dumps(make(n)) + after for n in range(count))


def case(number: int) -> object:
    return {"id": number, "question": WORDS, "tags": ["a", "b"]}


def cases(file: Path) -> int:
    return len(load_cases(file))


def streamed(file: Path, feed: Callable[[bytes], object]) -> None:
    with file.open("rb") as stream:
        while data := stream.read(4096):
            feed(data)


def codex_item(command: str, number: int = 0) -> object:
    item = {"id": str(number), "type": "command_execution", "command": f"bash -lc '{command}'"}
    return {"type": "item.completed", "item": item | {"aggregated_output": WORDS}}


def codex(file: Path) -> CodexTranscript:
    streamed(file, Reader(transcript := CodexTranscript(), print).feed)
    return transcript


def codex_calls(file: Path) -> int:
    """The model's calls come in the opposite order, which is the most work to match."""
    transcript = codex(file)
    numbers = reversed(range(len(transcript.events) // 2))
    transcript.reconcile([ModelCall(f"c{n}", "shell", {"cmd": f"ls {n}"}) for n in numbers], whole=True)
    return sum(event.type == "action.result" and event.call_id[0] == "c" for event in transcript.events)


def acp(file: Path) -> int:
    transcript = acp_transcript.Transcript()
    for line in file.read_bytes().splitlines():
        transcript.add(decode(line))
    return len(transcript.reply().events)


def metered(file: Path) -> int:
    streamed(file, (meter := Meter("chat", hide_usage=True)).feed)
    return meter.answer.usage.output


def model_event(text: str, tokens: int) -> object:
    return {"choices": [{"delta": {"content": text}}], "usage": {"completion_tokens": tokens}}


def cloud_lines(file: Path) -> int:
    reader, sizes = LineReader(), []
    streamed(file, lambda data: sizes.append(len(reader.decode(data.decode()))))
    return sum(sizes) // 1024


def otlp_protobuf(count: int) -> bytes:
    spans = [
        {"span_id": (n + 1).to_bytes(8), "parent_span_id": n.to_bytes(8), "name": WORDS} for n in range(count)
    ]
    return ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": spans}]}]).SerializeToString()


def otlp_json(count: int) -> str:
    spans = [{"spanId": f"{n + 1:016x}", "parentSpanId": f"{n:016x}", "name": WORDS} for n in range(count)]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})


def spans(file: Path) -> int:
    pool = SpanPool(2**30)
    pool.add(decode_spans(file.read_bytes(), json=file.suffix == ".json")[""])
    pool.select()
    return pool.received


def judged(file: Path) -> int:
    text = file.read_text()
    reply = json.dumps({"reasoning": text[: len(text) // 10].upper() + " So no.", "score": 1})
    return text.count("\n") if read_answer(reply, text).score == 1 else 0


WORK = {
    "cases, JSON Lines": Work(10_000, "rows", "a.jsonl", lines(case), cases),
    "cases, JSON": Work(10_000, "rows", "a.json", lambda n: json.dumps([*map(case, range(n))]), cases),
    "cases, CSV": Work(10_000, "rows", "a.csv", lambda n: "id,q\n" + f'1,"{WORDS}"\n' * n, cases),
    "cases, YAML": Work(2000, "rows", "a.yaml", lines(case, before="- "), cases),
    "cases, YAML merges": Work(
        2000,
        "merges",
        "a.yaml",
        lambda n: "- <<:\n" + "".join(f"  - k{k}: 1\n" for k in range(n)),
        lambda file: len(load_cases(file)[0]),
    ),
    "proveout.toml": Work(
        1000,
        "prices",
        "proveout.toml",
        lambda n: "".join(f"[prices.m{k}]\ninput = 1.5\n" for k in range(n)),
        lambda file: len(load_project(file.parent).settings.prices),
    ),
    ".env": Work(
        1000,
        "lines",
        ".env",
        lambda n: "".join(f"BENCH_{k}=${{BENCH_0}}x\n" for k in range(n)),
        lambda file: len(load_project(file.parent).environ.keys() - os.environ.keys()),
    ),
    "Codex, calls": Work(1000, "calls", "a", lines(lambda n: codex_item(f"ls {n}", n)), codex_calls),
    "Codex, one command": Work(
        100,
        "KiB",
        "a",
        lambda n: json.dumps(codex_item("x" * 1024 * n)) + "\n",
        lambda file: len(codex(file).events[0].input_json) // 1024,
    ),
    "ACP": Work(
        2000,
        "calls",
        "a",
        lines(lambda n: {"sessionUpdate": "tool_call", "toolCallId": str(n), "rawInput": WORDS}),
        acp,
    ),
    "HTTP agent": Work(
        2000,
        "messages",
        "a",
        lambda n: json.dumps({"messages": [{"role": "assistant", "content": WORDS}] * n}),
        lambda file: len(http.read_reply("application/json", file.read_bytes()).events),
    ),
    "gateway, events": Work(
        5000, "events", "a", lines(lambda n: model_event("word", n + 1), "data: ", "\n\n"), metered
    ),
    "gateway, one event": Work(
        1000, "KiB", "a", lambda n: f"data: {json.dumps(model_event('x' * 1024 * n, n))}\n\n", metered
    ),
    "cloud's lines": Work(2000, "KiB", "a", lambda n: LineWriter().encode(bytes(1024 * n)), cloud_lines),
    "OTLP, protobuf": Work(10_000, "spans", "a", otlp_protobuf, spans),
    "OTLP, JSON": Work(10_000, "spans", "a.json", otlp_json, spans),
    "judge's answer": Work(1000, "lines", "a", lambda n: f'{WORDS} {{"score": 1}}\n' * n, judged),
    "JUnit": Work(
        10_000,
        "tests",
        "a",
        lambda n: "<testsuite>" + '<testcase classname="a.b" name="test_c"/>' * n + "</testsuite>",
        lambda file: len(read_report(file.read_bytes())),
    ),
}


def resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def report(name: str, tiny: Path, file: Path) -> None:
    """In a new process, whose heap has no free room that would hide what the reader takes."""
    WORK[name].read(tiny)
    gc.freeze()
    Path("/proc/self/clear_refs").write_text("5")
    before, times, peaks = resident_mib("VmRSS"), [], []
    for _ in range(3):
        began = time.process_time()
        found = WORK[name].read(file)
        times.append(time.process_time() - began)
        peaks.append(resident_mib("VmHWM") - before)
    print(json.dumps([found, min(times) * 1000, peaks[0]]))


def measure(name: str, size: int) -> tuple[float, float]:
    """Milliseconds and MiB."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, str(count), WORK[name].file) for count in (2, size)]
        for file in files:
            content = WORK[name].make(int(file.parent.name))
            file.parent.mkdir()
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        found, milliseconds, mib = json.loads(
            subprocess.check_output([sys.executable, __file__, name, *files])
        )
    if found != size:
        sys.exit(f"{name}: expected {size}, and found {found}")
    return milliseconds, mib


def main() -> None:
    print(f"{'':20}{'usual size':>16}{'ms':>8}{'at 10x':>8}{'':7}{'MiB':>8}{'at 10x':>8}")
    missed = []
    for name, work in WORK.items():
        (ms, mib), (more_ms, more_mib) = measure(name, work.usual), measure(name, 10 * work.usual)
        # Less than 1 MiB is within what the allocator had in hand.
        slower, larger = more_ms / ms, more_mib / max(mib, 1)
        size = f"{work.usual:,} {work.unit}"
        row = f"{ms:8.1f}{more_ms:8.1f}{slower:6.1f}x{mib:8.1f}{more_mib:8.1f}{larger:6.1f}x"
        print(f"{name:20}{size:>16}{row}", flush=True)
        if max(slower, larger) > MOST_GROWTH:
            missed.append(name)
    print(f"At most {MOST_GROWTH}x: " + (f"MISSED by {'; '.join(missed)}" if missed else "met"))


if __name__ == "__main__":
    if sys.argv[1:]:
        report(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
    else:
        main()
