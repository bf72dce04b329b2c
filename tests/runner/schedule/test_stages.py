"""The scheduler that takes attempts in stages, as a check needs."""

from proveout_runner.model import scheduling as m
from proveout_runner.model.scheduling import Ticket
from proveout_runner.schedule.stages import StagedScheduler
from tests.runner.schedule.test_upcoming import Driven


class Staged(Driven):
    """Each experiment has jobs. A job is written as a word for each stage, with a letter for each attempt."""

    def __init__(self, limit, has_hooks=False, width=None, **experiments):
        self.hooks, self.ended_jobs = [], []
        work = [
            (m.Workload(name, {}, width, has_hooks=has_hooks), iter([self._job(name, job) for job in jobs]))
            for name, jobs in experiments.items()
        ]
        super().__init__(limit, *work, scheduler=StagedScheduler)

    def _job(self, experiment, job):
        for number, stage in enumerate(job.split(" ")):
            yield [Ticket(experiment, name, number) for name in stage]
        self.ended_jobs.append(job)

    def act(self, actions):
        self.hooks += (action for action in actions if isinstance(action, m.RunSetup | m.RunTeardown))
        super().act(actions)

    def tell(self, event):
        self.act(self.scheduler.handle(event))

    @property
    def names(self):
        return "".join(ticket.eval for ticket in self.started)


def test_a_stage_starts_once_all_of_the_one_before_it_have_ended():
    run = Staged(4, x=["ab  cd"])
    run.finish(1)
    assert run.names == "ab"
    run.finish(0)
    assert (run.names, run.ended_jobs, run.scheduler.done) == ("abcd", [], False)
    run.finish(2)
    run.finish(3)
    assert (run.ended_jobs, run.scheduler.done) == (["ab  cd"], True)


def test_as_many_jobs_are_under_way_as_the_experiment_has_slots():
    run = Staged(4, width=2, x=["a b", "", "c", "d"])
    assert (run.names, run.upcoming(4)) == ("ac", [])
    run.finish(0)
    run.finish(1)
    assert run.names == "acbd"


def test_an_experiment_is_torn_down_after_its_last_stage_and_before_the_next_is_set_up():
    run = Staged(4, has_hooks=True, x=["a b"], y=["c"])
    run.tell(m.SetupEnded("x", failed=False))
    run.finish(0)
    assert run.hooks == [m.RunSetup("x")]
    run.finish(1)
    assert run.hooks[1:] == [m.RunTeardown("x")]
    run.tell(m.TeardownEnded("x"))
    assert (run.hooks[2:], run.names) == ([m.RunSetup("y")], "ab")


def test_no_error_stops_another_attempt():
    run = Staged(1, x=["a a a", "b"])
    for index in range(4):
        run.finish(index, error_code="image-not-found", halt=m.Halt.EXPERIMENT)
    assert (run.names, run.scheduler.done) == ("aaab", True)


def test_an_attempt_with_no_result_is_not_made_again():
    run = Staged(4, x=["a b"])
    run.tell(m.Abandoned(run.started[0]))
    assert run.names == "ab"


def test_after_an_interrupt_no_job_goes_on_or_ends():
    run = Staged(2, x=["a b", "c", "d"], y=["e"])
    run.tell(m.Interrupted())
    run.tell(m.Abandoned(run.started[0]))
    run.finish(1)
    assert (run.names, run.ended_jobs, run.scheduler.done) == ("ac", [], True)
