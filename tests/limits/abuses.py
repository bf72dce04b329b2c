"""Gives each reader an input past its limit, in a process whose memory and processor time are capped.

Prints, as JSON, what each said. The time is the processor's, so a busy machine changes nothing.
"""

import asyncio
import gzip
import json
import os
import resource
import sys
from pathlib import Path

import httpx
import psutil

from proveout import load_cases
from proveout._formats.harbor.reading import read_task
from proveout._formats.harbor.rewards import parse_rewards
from proveout._project.root import load_project
from proveout._sdk.junit import read_report
from proveout_common.host import zstd
from proveout_common.model_apis.transport import unpacked
from proveout_core import decode_spans
from proveout_judge.answers import read_answer
from proveout_runner.agents import http
from proveout_runner.agents.coding.codex import CodexTranscript
from proveout_runner.agents.coding.transcript import ModelCall, Reader
from proveout_sandbox.gateway.admission import Route, read_payload
from proveout_sandbox.providers.cloud.text_stream import LineReader
from tests.support.gateways import raw_upstream

MIB = 2**20
MORE_MEMORY, SECONDS = 512 * MIB, 10
DEEP = 100_000
CHAT = Route("POST", "", [], [], "chat")

# Each with what its outcome must say.
ABUSES = {}


def gives(words):
    def register(function):
        ABUSES[function.__name__] = (function, words)

    return register


def saved(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name).absolute()


def project(name, content):
    saved("proveout.toml", "")
    return load_project(saved(name, content).parent)


def four_gigabytes(compress=gzip.compress):
    return compress(b" " * MIB) * 4096


def codex_turn(pieces):
    transcript = CodexTranscript()
    reader = Reader(transcript, lambda _: None)
    for piece in pieces:
        reader.feed(piece)
    return transcript, reader


def codex_line(**item):
    return json.dumps({"type": "item.completed", "item": item}).encode() + b"\n"


@gives("more than 256 MiB")
def cases_gzip_bomb():
    load_cases(saved("a.jsonl.gz", four_gigabytes()))


@gives("nested more than 100 deep")
def cases_deep_json():
    load_cases(saved("a.jsonl", '{"a":' * DEEP + "1" + "}" * DEEP))


@gives("nested more than 100 deep")
def cases_deep_yaml():
    load_cases(saved("a.yaml", "[" * DEEP + "]" * DEEP))


@gives("Aliases expand to more than 256 MiB")
def cases_alias_bomb():
    levels = "".join(f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
    load_cases(saved("a.yaml", f"- a0: &a0 [lol]\n{levels}"))


@gives("40000 cases")
def cases_under_a_header_of_many_unnamed_columns():
    rows = load_cases(saved("a.csv", "id,q" + "," * 40_000 + "\n" + "1,a\n" * 40_000))
    return f"{len(rows)} cases"


@gives("too deeply nested")
def config_deep_lists():
    project("proveout.toml", "a = " + "[" * DEEP + "]" * DEEP)


@gives("limit of 32 parts")
def config_deep_key():
    project("proveout.toml", "a." * DEEP + "a = 1")


@gives("limit of 32 parts")
def harbor_deep_key():
    read_task(saved("task.toml", "[metadata]\nx = {" + '"a" . ' * DEEP + "a = 1}").parent)


@gives("reward.json an object of them")
def harbor_deep_reward():
    parse_rewards("reward.json", "[" * 60_000)


@gives("smaller than 128 KiB")
def dotenv_that_doubles():
    project(".env", "LOL=lol\n" + "LOL=${LOL}${LOL}\n" * 60)


@gives("more than 1 MiB")
def dotenv_that_repeats():
    project(".env", f"LOL={'l' * 100_000}\nALL={'${LOL}' * 20_000}\n")


@gives("64 MiB")
def otlp_gzip_bomb():
    decode_spans(four_gigabytes(), compression="gzip")


@gives("recursion limit")
def otlp_deep_json():
    start = '{"resourceSpans": [{"scopeSpans": [{"spans": [{"attributes": [{"value": '
    decode_spans((start + '{"arrayValue": {"values": [' * DEEP).encode(), json=True)


@gives("may have 64 MiB")
def gateway_zstd_bomb():
    read_payload(CHAT, four_gigabytes(zstd.compress), "zstd")


@gives("not a JSON object")
def gateway_deep_json():
    read_payload(CHAT, b'{"a":' * DEEP + b"1" + b"}" * DEEP, "")


@gives("nested too deeply")
def agent_deep_reply():
    http.read_reply("application/json", b'{"data":' + b"[" * DEEP + b"]" * DEEP + b"}")


@gives("1 unread, then Done.")
def agent_endless_line():
    last = b"\n" + codex_line(type="agent_message", text="Done.")
    transcript, reader = codex_turn([*[b"x" * MIB] * 1024, last])
    return f"{reader.unread} unread, then {transcript.text}"


@gives("4194304 characters")
def agent_long_command():
    line = codex_line(id="1", type="command_execution", command=f"bash -lc '{'x' * 4 * MIB}'")
    return f"{len(json.loads(codex_turn([line])[0].events[0].input_json)['cmd'])} characters"


@gives("Garbled")
def sandbox_endless_line():
    reader = LineReader()
    while True:
        reader.decode("A" * 4096)


@gives("30000 events")
def agent_calls_that_match_no_item():
    lines = (codex_line(id=str(n), type="command_execution", command=f"ls {n}") for n in range(10_000))
    transcript, _ = codex_turn(lines)
    transcript.reconcile([ModelCall(f"c{n}", "exec", "code") for n in range(10_000)], whole=True)
    return f"{len(transcript.events)} events"


@gives("no JSON object with a score")
def judge_deep_json():
    read_answer('{"a":' * DEEP, "")


@gives("limit of 1,000 fields")
def judge_endless_verdicts():
    read_answer('{"score": 1, "reasoning": "aab"}' * 20_000, "score: 1 " + "a" * 4 * MIB)


@gives("DOCTYPE")
def junit_entity_bomb():
    levels = "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 9}">' for n in range(30))
    read_report(f'<!DOCTYPE a [<!ENTITY a0 "lol">{levels}]><testsuite name="&a30;"/>')


def response_bomb(encoding, body):
    async def answer(request):
        await request.reply(200, body, {"content-encoding": encoding})

    async def read():
        async with (
            raw_upstream(answer) as server,
            httpx.AsyncClient(trust_env=False, verify=False) as client,
            client.stream("POST", server.origin, content=b"{}") as response,
        ):
            return f"a first piece of {len(await anext(unpacked(response))) // 1024} KiB"

    return asyncio.run(read())


@gives("a first piece of 256 KiB")
def response_zstd_bomb():
    return response_bomb("zstd", four_gigabytes(zstd.compress))


@gives("a first piece of 256 KiB")
def response_bomb_in_a_bomb():
    return response_bomb("zstd, gzip", gzip.compress(four_gigabytes(zstd.compress)))


def capped(function):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        memory = psutil.Process().memory_info().vms + MORE_MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
        try:
            outcome = str(function())
        except BaseException as error:
            outcome = f"{type(error).__name__}: {error}"
        os.write(writing, outcome[:2000].encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        outcome = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return f"ended with {code}" if code else outcome


if __name__ == "__main__":
    outcomes = {}
    for name, (function, _) in ABUSES.items():
        os.makedirs(folder := os.path.join(sys.argv[1], name))
        os.chdir(folder)
        outcomes[name] = capped(function)
    print(json.dumps(outcomes))
