"""A finished run, read by experiment and eval."""


class Outcomes:
    def __init__(self, project, run):
        self.project, self.run = project, run
        assert run.attempts, run

    def line(self, experiment, eval_id=""):
        (line,) = (
            line
            for line in self.run.attempts
            if line["experiment"] == experiment and line["eval"].endswith(eval_id)
        )
        return line

    def error(self, experiment, eval_id=""):
        line = self.line(experiment, eval_id)
        assert line["verdict"] == "errored", line
        return line["error"]["code"], line["error"]["message"]

    def assert_passed(self, experiment, eval_id=""):
        line = self.line(experiment, eval_id)
        assert line["verdict"] == "passed", (line, self.evidence(experiment, eval_id)["checks"])
        return line

    def evidence(self, experiment, eval_id=""):
        return self.project.show(self.line(experiment, eval_id))

    def halts(self):
        return " ".join(line["message"] for line in self.run.warnings if line["code"] == "dispatch-halted")
