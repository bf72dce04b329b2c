"""What the real agents wrote is read as what their model really served."""

import json
import pickle
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout_runner.agents.coding import transcript as reading
from proveout_runner.agents.coding.bub import BubTranscript
from proveout_runner.agents.coding.claude_code import ClaudeCodeTranscript
from proveout_runner.agents.coding.codex import CodexTranscript, unwrapped
from proveout_runner.agents.coding.transcript import ModelCall
from tests.support.coding_agents import documented_adapter

CAPTURES = Path(__file__).parent / "captures"
DOCUMENTED = {}
exec(documented_adapter()[0], DOCUMENTED)
TRANSCRIPTS = {
    "codex": CodexTranscript,
    "claude": ClaudeCodeTranscript,
    "bub": BubTranscript,
    "mini-swe-agent": DOCUMENTED["MiniTranscript"],
}
EVERY = sorted((path.parent.name, path.stem) for path in CAPTURES.glob("*/*.jsonl"))
STREAMING = ["codex", "claude", "bub"]


def expected_of(agent, case):
    return json.loads((CAPTURES / agent / "expected.json").read_text())["cases"][case]


def output_of(agent, case):
    output = (CAPTURES / agent / f"{case}.jsonl").read_bytes()
    # bub's is its whole tape, of which the runner is sent only the new entries.
    return output.removeprefix(output_of(agent, "normal")) if (agent, case) == ("bub", "resume") else output


def read(agent, *pieces, earlier=None):
    transcript, unread = TRANSCRIPTS[agent](earlier), []
    reader = reading.Reader(transcript, unread.append)
    for piece in pieces:
        reader.feed(piece)
    reader.end_line()
    return transcript, unread


def read_case(agent, case):
    earlier = read_case(agent, "normal") if case == "resume" else None
    transcript, unread = read(agent, output_of(agent, case), earlier=earlier)
    assert not unread
    return transcript


def calls_of(transcript):
    statuses = {event.call_id: event.status for event in transcript.events if event.type == "action.result"}
    return [
        (event.call_id, event.name, json.loads(event.input_json), statuses.get(event.call_id))
        for event in transcript.events
        if event.type == "action.called"
    ]


def model_calls(expected):
    return [ModelCall(call["id"], call["name"], call["input"]) for call in expected["tool_calls"]]


def test_every_expected_case_has_its_capture():
    cases = [
        (path.parent.name, case)
        for path in CAPTURES.glob("*/expected.json")
        for case in json.loads(path.read_text())["cases"]
    ]
    assert sorted(cases) == EVERY and len(EVERY) == 21


@pytest.mark.parametrize(("agent", "case"), EVERY)
def test_the_ending_is_what_was_served(agent, case):
    transcript, expected = read_case(agent, case), expected_of(agent, case)
    assert transcript.http_status == expected["http_error"]
    assert bool(transcript.error) == (expected["exit_code"] == 1)
    assert transcript.gave_up == (case == "step-limit")
    if expected["final_text"]:
        assert transcript.text == expected["final_text"]
    elif not expected["model_responses"]:
        assert transcript.text == ""


@pytest.mark.parametrize(("agent", "case"), EVERY)
def test_usage_that_is_repeated_or_cumulative_is_counted_once(agent, case):
    reply, served = read_case(agent, case).reply(), expected_of(agent, case)["usage"]
    if case == "fails-midway":
        assert not reply.HasField("usage"), "Codex reports none, which is not the same as 0"
        return
    usage = reply.usage
    assert served == {
        "input_total": usage.input + usage.cache_read + usage.cache_write,
        "input_uncached": usage.input,
        **{name: getattr(usage, name) for name in ("cache_read", "cache_write", "output", "reasoning")},
    }


@pytest.mark.parametrize(("agent", "case"), [one for one in EVERY if one[1] != "code-mode"])
def test_the_calls_are_the_models(agent, case):
    transcript, served = read_case(agent, case), model_calls(expected_of(agent, case))
    if agent == "codex":
        assert [call[1] for call in calls_of(transcript)] == [call.name for call in served]
        transcript.reconcile(served, whole=not transcript.error)
    assert calls_of(transcript) == [(*call, "completed") for call in served]


def test_in_code_mode_both_the_models_calls_and_those_that_its_code_made_are_kept():
    transcript, served = read_case("codex", "code-mode"), model_calls(expected_of("codex", "code-mode"))
    transcript.reconcile(served, whole=True)
    calls = calls_of(transcript)
    assert [call[:3] for call in calls if call[1] == "exec"] == served
    assert [(name, status) for _, name, _, status in calls if name != "exec"] == [
        ("exec_command", "completed"),
        ("apply_patch", "completed"),
    ]


@pytest.mark.parametrize("reason", ["max_tokens", "refusal"])
def test_claude_code_has_not_finished_if_its_model_did_not_end_normally(reason):
    output = output_of("claude", "normal").replace(b'"end_turn"', f'"{reason}"'.encode())
    transcript, _ = read("claude", output)
    assert (
        transcript.gave_up and transcript.events[-1].type == "error" and reason in transcript.events[-1].text
    )


def test_a_patch_that_codex_never_mentions_has_failed():
    transcript, served = read_case("codex", "normal"), model_calls(expected_of("codex", "normal"))
    lost = ModelCall("lost", "apply_patch", "*** Begin Patch\n*** Delete File: missing\n*** End Patch\n")
    transcript.reconcile([served[0], lost, served[1]], whole=True)
    assert [(call[0], call[3]) for call in calls_of(transcript)] == [
        ("call_shell_1", "completed"),
        ("lost", "failed"),
        ("call_write_1", "completed"),
    ]


@pytest.mark.parametrize("agent", ["codex", "claude"])
def test_a_resumed_session_keeps_its_id(agent):
    assert read_case(agent, "resume").session == read_case(agent, "normal").session != ""


@given(agent=st.sampled_from(STREAMING), size=st.integers(1, 5000), ending=st.sampled_from([b"\n", b"\r\n"]))
def test_output_reads_the_same_however_it_is_cut_up(agent, size, ending):
    output = output_of(agent, "normal").replace(b"\n", ending).rstrip()
    transcript, unread = read(agent, *(output[at : at + size] for at in range(0, len(output), size)))
    assert not unread and transcript.reply() == read_case(agent, "normal").reply()


@pytest.mark.parametrize("agent", STREAMING)
def test_unknown_and_broken_lines_are_noted_and_change_nothing(agent):
    odd = [
        b"Update available!",
        b'{"type": "novel", "kind": "novel"}',
        b'{"type":',
        b"[]",
        b"\xff",
        b"[" * 10**5,
    ]
    first, _, rest = output_of(agent, "normal").partition(b"\n")
    transcript, unread = read(agent, b"\n".join([first, *odd, b"", rest]))
    assert len(unread) == len(odd) and unread[0] == "Update available!"
    assert transcript.reply() == read_case(agent, "normal").reply()


def test_a_line_past_the_limit_is_skipped(monkeypatch):
    monkeypatch.setattr(reading, "LONGEST_RECORD", 1000)
    transcript, unread = read("codex", *[b"x" * 600] * 5, b"\n", output_of("codex", "normal"))
    assert len(unread) == 1 and transcript.reply() == read_case("codex", "normal").reply()


def test_half_a_surrogate_pair_spoils_neither_the_session_nor_the_error():
    transcript, unread = read(
        "codex",
        rb'{"type": "thread.started", "thread_id": "a\ud800"}' + b"\n",
        rb'{"type": "turn.failed", "error": {"message": "b\ud83d"}}',
    )
    assert (transcript.session, transcript.error, unread) == ("a\ufffd", "b\ufffd", [])


def codex_items(*items):
    lines = ({"type": "item.completed", "item": {"id": str(n)} | item} for n, item in enumerate(items))
    return "\n".join(map(json.dumps, lines)).encode()


def test_codexs_items_find_their_calls_in_any_order():
    mcp = {"type": "mcp_tool_call", "server": "docs"}
    output = codex_items(
        mcp | {"tool": 5, "arguments": {}},
        mcp | {"tool": "find", "arguments": {"a": 1.0, "b": 2}},
        mcp | {"tool": "find", "arguments": {"a": 2}},
        *[{"type": "command_execution", "command": "bash -lc 'ls'"}] * 2,
    )
    calls = [
        ModelCall("first", "shell", {"command": ["bash", "-c", "ls"]}),
        ModelCall("two", "mcp__docs__find", {"a": 2}),
        ModelCall("second", "exec_command", {"cmd": "ls"}),
        ModelCall("one", "mcp__docs__find", {"b": 2, "a": 1}),
    ]
    transcript, _ = read("codex", output)
    transcript.reconcile(calls, whole=True)
    assert [call[0] for call in calls_of(transcript)] == ["0", "one", "two", "first", "second"]


def test_past_the_limit_on_events_memory_stays_flat(monkeypatch):
    monkeypatch.setattr(reading, "MOST_EVENTS", 10)
    output = codex_items(*({"type": "web_search", "query": "q" * 10_000} for _ in range(300)))
    transcript, _ = read("codex", output)
    assert len(transcript.events) == 10 and len(pickle.dumps(transcript)) < 100_000


@given(st.text("ab \t\n'\"\\#$", max_size=12))
def test_a_command_is_split_as_shlex_splits_it(script):
    for command in (f"bash -lc {script}", f"bash -lc '{script}'", shlex.join(["bash", "-lc", script])):
        try:
            _, _, expected = shlex.split(command)
        except ValueError:
            expected = command
        assert unwrapped(command) == expected


def test_a_command_too_long_to_split_quickly_stays_whole():
    command = shlex.join(["bash", "-lc", "echo '" + "x" * 2**22 + "'"])
    assert unwrapped(command) == command
