import pytest

from proveout_protos.model_pb2 import Attempt
from proveout_protos.runner_pb2 import RunEvent
from proveout_runner.feedback.feed import EventLog


@pytest.mark.parametrize("count", [0, 999, 1000, 1001, 2345])
@pytest.mark.parametrize("cursor", [0, 1, 499, 500, 501, 999, 1000, 1700, 2345, 9999])
def test_a_watcher_gets_each_later_event_once_and_in_order(count, cursor):
    log = EventLog()
    for number in range(count):
        log.append(RunEvent(attempt=Attempt(number=number)))

    seen, response = [], log.read(cursor)
    while response.events:
        assert len(response.events) <= 500
        seen += [event.attempt.number for event in response.events]
        response = log.read(response.cursor)

    assert seen == list(range(cursor, count))
    assert response.cursor == max(cursor, count)
