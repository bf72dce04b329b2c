"""What the coordinator asks of an output mode."""

from proveout_protos.runner_pb2 import Progress, RunEvent


class Renderer:
    """Turns a run into lines, and never touches the terminal. Progress comes with its age in seconds."""

    # A required renderer's failure is the run's. Plain text stands in for any other.
    required = False

    def durable(self, event: RunEvent, columns: int) -> list[str]:
        """The lines that an event adds for good."""
        raise NotImplementedError

    def heartbeat(self, progress: Progress, age: float, silence: float) -> list[str]:
        """Durable lines to add when nothing has been written for that long."""
        return []

    def frame(self, progress: Progress, age: float, size: tuple[int, int]) -> list[str]:
        """The rows that are drawn over and over."""
        return []

    def interrupted(self) -> list[str]:
        """The durable lines that answer the first interrupt."""
        return []
