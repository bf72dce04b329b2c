"""What it costs to see a function agent's model request: time for each HTTP library, and memory over many.

An agent posts the same body to one loopback server, on a model's path and on a path that is left alone.
"""

import asyncio
import json
import re
import sys
import tempfile
import threading
from pathlib import Path

from measuring import measure

MOST_ADDED_MS = 2.0
# From 2,000 requests to 10,000. To keep each request would take 40 MiB more.
MOST_GROWTH_MIB = 12
STEPS = 10

ANSWER = json.dumps(
    {
        "model": "gpt-4o",
        "choices": [{"message": {"role": "assistant", "content": "word " * 200}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 200},
    }
).encode()

CLIENTS = """
import asyncio, functools, json, os, statistics, time
import aiohttp, httpx, requests
from proveout import Experiment

SEEN, LEFT_ALONE = (f"{os.environ['ORIGIN']}/v1/{end}" for end in ("chat/completions", "count_tokens"))
client, async_client, session = httpx.Client(), httpx.AsyncClient(), requests.Session()
aiohttp_session = functools.cache(aiohttp.ClientSession)

def body(text):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": f"{text} {'word ' * 800}"}]}

async def with_httpx(url, fields):
    await async_client.post(url, json=fields)

async def with_aiohttp(url, fields):
    async with aiohttp_session().post(url, json=fields) as response:
        await response.read()

def in_thread(post):
    return lambda url, fields: asyncio.to_thread(post, url, json=fields)

POSTS = {
    "httpx, async": with_httpx,
    "httpx": in_thread(client.post),
    "aiohttp": with_aiohttp,
    "requests": in_thread(session.post),
}
"""

# Requests follow each other in blocks, so that a seen one also waits for the runner's work on the one before.
TIMING = """
async def agent(message):
    found = {}
    for name, post in POSTS.items():
        times = {SEEN: [], LEFT_ALONE: []}
        for block in range(20):
            url = (SEEN, LEFT_ALONE)[block % 2]
            for step in range(30):
                fields, began = body(f"{name} {block} {step}"), time.perf_counter()
                await post(url, fields)
                times[url].append(time.perf_counter() - began)
        found[name] = [1000 * statistics.median(times[url]) for url in (LEFT_ALONE, SEEN)]
    with open("times.json", "w") as file:
        json.dump(found, file)
    return "done"
"""

STEPPING = f"""
async def agent(message):
    for step in range({STEPS}):
        await with_aiohttp(SEEN, body(f"{{time.time()}} {{step}}"))
    return "done"
"""

EVALS = """
from proveout import evaluation

@evaluation
async def ask(t):
    assert (await t.send("Go")).text == "done"
"""


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(ANSWER)
    try:
        while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
            await reader.readexactly(int(length[1]))
            writer.write(head + ANSWER)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


def run(folder: Path, origin: str, agent: str, runs: int, requests: int, *, weigh: bool = False) -> float:
    """Returns the peak of memory."""
    declaration = f"experiment = Experiment(agent=agent, runs={runs}, max_concurrency=10)\n"
    for path, text in (("experiments/x.py", CLIENTS + agent + declaration), ("evals/e.py", EVALS)):
        (folder / path).parent.mkdir(parents=True)
        (folder / path).write_text(text)
    ran = measure(
        [sys.executable, "-m", "proveout", "run", "--json"], folder, {"ORIGIN": origin}, weigh=weigh
    )
    attempts = (line for line in map(json.loads, ran.stdout.splitlines()) if line["type"] == "attempt")
    if (seen := sum(line["usage"]["requests"] or 0 for line in attempts)) != requests:
        sys.exit(f"{seen} of {requests} requests were seen.")
    return ran.peak_mib


def main() -> int:
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    with tempfile.TemporaryDirectory() as scratch:
        run(Path(scratch, "timing"), origin, TIMING, 1, 1200)
        times = json.loads(Path(scratch, "timing", "times.json").read_text())
        few, many = (
            run(Path(scratch, str(count)), origin, STEPPING, count // STEPS, count, weigh=True)
            for count in (2000, 10_000)
        )
    print("library        left alone      seen     added")
    for name, (alone, seen) in times.items():
        print(f"{name:14} {alone:7.2f} ms {seen:6.2f} ms {seen - alone:6.2f} ms")
    print(f"memory: {few:.0f} MiB for 2,000 requests, {many:.0f} MiB for 10,000")
    misses = [
        f"{name} adds over {MOST_ADDED_MS} ms."
        for name, (alone, seen) in times.items()
        if seen - alone > MOST_ADDED_MS
    ]
    if many - few > MOST_GROWTH_MIB:
        misses.append(f"Memory grew by over {MOST_GROWTH_MIB} MiB.")
    for miss in misses:
        print(f"Missed: {miss}")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
