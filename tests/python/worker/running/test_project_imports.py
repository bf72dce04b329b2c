"""The worker runs the project's code as it is now, and the project's files cannot break the worker."""

import os
import py_compile

from tests.support.suites import ECHO

EVAL = """
    from proveout import evaluation
    from answer import ANSWER

    @evaluation
    async def knows(t):
        assert ANSWER == 1
"""


def test_an_edit_of_the_same_size_and_time_takes_effect(project):
    project.write("experiments/echo.py", ECHO)
    project.write("evals/e.py", EVAL)
    module = project.write("answer.py", "ANSWER = 1\n")
    before = module.stat()
    py_compile.compile(module, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    module.write_text("ANSWER = 2\n")
    os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))

    # Optimised Python would drop the assert, and the eval would pass.
    assert project.run(env={"PYTHONOPTIMIZE": "1"}).verdicts == {"e/knows": "failed"}


def test_project_files_do_not_stand_in_for_the_workers_modules(project):
    project.write("experiments/echo.py", ECHO)
    project.write(
        "evals/e.py",
        """
        import asyncio
        from proveout import evaluation
        from proveout.expect import schema

        LOADED = asyncio.run(asyncio.sleep(0, {"n": 1}))

        @evaluation
        async def validates(t):
            t.check(LOADED, schema({"type": "object", "required": ["n"]}))
        """,
    )
    for name in ("grpc", "queue", "ctypes", "jsonschema"):
        project.write(f"{name}.py", "raise RuntimeError('shadowed')\n")

    assert project.run(env={"PYTHONSAFEPATH": "1"}).verdicts == {"e/validates": "passed"}
