import hashlib
import subprocess

import zstandard

from tests.support.judge_server import JudgeServer, verdict

SECRETS = {
    "JUDGE": "judge-7c1d9e0b5a",
    "AGENT_API_KEY": "sk-agent-3f8e2d1c0b9a8f7e6d5c4b3a",
    "FOR_SANDBOX": "sandbox-5e4d3c2b1a",
    "FOR_COMMAND": "command-9a8b7c6d5e",
}

EXPERIMENT = """
import os, sys
from proveout import Event, Experiment, Reply, agent
from proveout.sandboxes import local

SCRIPT = r'''
echo "$DEPLOY_TOKEN $DB_PASSWORD"; echo "$DB_PASSWORD" >&2
echo "token=$DEPLOY_TOKEN" > notes.txt; printf '\\0%s' "$DB_PASSWORD" > data.bin; echo x > "$DEPLOY_TOKEN.txt"
'''

@agent
async def leaky(message, ctx):
    key = os.environ["AGENT_API_KEY"]
    print(key, os.environ["JUDGE"])
    print(key, file=sys.stderr)
    ctx.progress(key)
    ran = await ctx.sandbox.shell(SCRIPT, env={"DB_PASSWORD": os.environ["FOR_COMMAND"]})
    if message == "raise":
        raise RuntimeError(f"bad key {key}") from ValueError(key)
    call = Event(type="action.called", name="login", call_id="1", input={key: key})
    return Reply(f"{key} {ran.stdout}", data={"key": key}, events=[call])

experiment = Experiment(agent=leaky, sandbox=local(env={"DEPLOY_TOKEN": os.environ["FOR_SANDBOX"]}))
"""

EVALS = """
from proveout import evaluation
from proveout.expect import includes

@evaluation
async def fails(t):
    turn = await t.send("reply")
    t.log(turn.text)
    t.check(turn.text, includes("sunny"))
    t.judge.closed_qa("Is it safe?")

@evaluation
async def raises(t):
    await t.send("raise")

@evaluation
async def skips(t):
    t.skip((await t.send("reply")).text)
"""


def stored_bytes(path):
    data = path.read_bytes()
    return zstandard.decompress(data) if data.startswith(zstandard.FRAME_HEADER) else data


def test_a_key_that_the_agent_prints_is_stored_and_shown_nowhere(project, tmp_path):
    project.write("experiments/leaky.py", EXPERIMENT)
    project.write("evals/e.py", EVALS)
    with JudgeServer() as server:
        server.script(verdict(0, f"It shows {SECRETS['AGENT_API_KEY']} and {SECRETS['JUDGE']}."))
        project.write("proveout.toml", server.toml(api_key_env="JUDGE"))
        run = project.run("--junit", "junit.xml", env=SECRETS)
        outputs = [run, project.cli("run", "--force", "--output", "ci", env=SECRETS)]
    assert run.verdicts == {"e/fails": "failed", "e/raises": "errored", "e/skips": "skipped"}
    # These know no secret, so they show just what was stored.
    outputs += [project.cli("show", line["locator"], "--json") for line in run.attempts]
    patch = project.cli("show", run.attempt("e/fails")["locator"], "--diff").stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "notes.txt").read_text() == "token=[masked]\n"
    assert (tmp_path / "data.bin").read_bytes() == b"\0[masked]"

    files = [project.root / "junit.xml", *(project.root / ".proveout").rglob("*")]
    places = {str(path): stored_bytes(path) for path in files if path.is_file()}
    places |= {f"output {n}": (out.stdout + out.stderr).encode() for n, out in enumerate(outputs)}
    places |= {"patch": patch.encode(), "prompts": str([r.body for r in server.requests]).encode()}
    leaks = [
        (place, name) for place, data in places.items() for name, s in SECRETS.items() if s.encode() in data
    ]
    assert leaks == []

    detail = project.show(run.attempt("e/fails"))
    assert detail["turns"][0]["text"] == "[masked] [masked] [masked]\n"
    assert detail["checks"][1]["judge"]["reasoning"] == "It shows [masked] and [masked]."
    assert "bad key [masked]" in run.attempt("e/raises")["error"]["message"]


REPEATER = """
import os, pathlib
from proveout import Experiment
from proveout.sandboxes import local

async def repeat(message, ctx):
    key = pathlib.Path(os.environ["NOTES"]).read_text()
    print(key)
    await ctx.sandbox.shell(f"echo {key} > copy.txt")
    said = f"{os.environ['OTEL_EXPORTER_OTLP_HEADERS']} {os.environ['SEARCH'].rpartition('=')[2]} {key}"
    if message == "raise":
        raise RuntimeError(said)
    return said

experiment = Experiment(agent=repeat, sandbox=local())
"""


def test_a_key_within_a_variable_or_from_a_file_is_stored_and_shown_nowhere(project, tmp_path):
    header, query, body = "header-5e4d3c", "query-9a8b7c", hashlib.sha512(b"a key").hexdigest()
    (tmp_path / "notes").write_text(f"sk-proj-{body}")
    env = {
        "OTEL_EXPORTER_OTLP_HEADERS": f"x-api-key={header}",
        "SEARCH": f"https://search.test/?api_key={query}",
        "NOTES": str(tmp_path / "notes"),
    }
    project.write("experiments/repeater.py", REPEATER)
    project.write("evals/e.py", EVALS)
    with JudgeServer() as server:
        server.script(verdict(0, f"It shows {header} and sk-proj-{body}."))
        project.write("proveout.toml", server.toml())
        run = project.run("--junit", "junit.xml", env=env)
    assert run.verdicts == {"e/fails": "failed", "e/raises": "errored", "e/skips": "skipped"}
    files = [project.root / "junit.xml", *(project.root / ".proveout").rglob("*")]
    places = {str(path): stored_bytes(path) for path in files if path.is_file()}
    places["output"] = (run.stdout + run.stderr).encode()
    places["prompts"] = str([request.body for request in server.requests]).encode()
    places["shown"] = str([project.show(attempt) for attempt in run.attempts]).encode()
    assert b"x-api-key=[masked] [masked] [masked]" in places["prompts"]
    parts = [header, query, body[:12], body[-12:]]
    assert [(place, part) for place, data in places.items() for part in parts if part.encode() in data] == []
