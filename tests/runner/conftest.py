import textwrap

import pytest

from tests.support.journal import Journal

IMPORTS = """\
import asyncio, os, time
from journal import give, note, until
from proveout import *
from proveout.agents import command
from proveout.expect import *
from proveout.sandboxes import docker, local
"""


@pytest.fixture
def journal(project):
    return Journal(project)


@pytest.fixture
def write(project, journal):
    """Writes a file of the project, with the usual imports above it."""
    return lambda path, text: project.write(path, IMPORTS + textwrap.dedent(text))


@pytest.fixture
def echo_evals(write):
    """Writes evals e/ask/0, e/ask/1, ... that pass if the agent says "yes"."""

    def write_evals(count):
        write(
            "evals/e.py",
            f"""
            @evaluation(cases=[{{}}] * {count})
            async def ask(t, case):
                t.check((await t.send("well?")).text, includes("yes"))
            """,
        )

    return write_evals
