"""One run of many evals, shared by the tests that each look at one of them."""

import contextlib

from tests.support.project import Project

ECHO = """
    from proveout import Experiment

    async def echo(message, ctx):
        return message

    experiment = Experiment(agent=echo)
"""


class Suite:
    def __init__(self, project, finished):
        self.project = project
        self.finished = finished

    def __getitem__(self, name):
        """The attempt of the eval whose id ends with this name."""
        found = [line for line in self.finished.attempts if line["eval"].endswith(f"/{name}")]
        assert len(found) == 1, self.finished
        return found[0]

    def outcome(self, name):
        """The verdict or, for an errored attempt, its code."""
        line = self[name]
        return line["error"]["code"] if line["verdict"] == "errored" else line["verdict"]

    def passes(self, name):
        line = self[name]
        assert line["verdict"] == "passed", line["error"] or line["failed_check"]

    def shown(self, name):
        return self.project.show(self[name])

    def code_at(self, source):
        """The line of the project that an error, a warning or a check points to."""
        lines = (self.project.root / source["file"]).read_text().splitlines()
        return lines[source["line"] - 1].strip()

    def warnings(self, code):
        return [line for line in self.finished.warnings if line["code"] == code]


@contextlib.contextmanager
def suite_of(root, files, *arguments):
    project = Project(root)
    try:
        for path, text in files.items():
            project.write(path, text)
        finished = project.run(*arguments)
        assert finished.code in (0, 1), finished
        yield Suite(project, finished)
    finally:
        project.close()
