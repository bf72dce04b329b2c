"""What is stored with a machine, so that any broker can tell whose sandbox it is."""

import json
from dataclasses import asdict, dataclass, replace


@dataclass(frozen=True)
class Record:
    id: str
    owner: str
    workdir: str
    user: str
    labels: dict[str, str]
    created_at: float
    # How many seconds ahead its broker sets its end.
    term: float

    def text(self, room: int) -> str:
        """As JSON, with the labels cut as far as it takes to fit in so many bytes."""
        for longest in (200, 100, 50, 25):
            labels = {name: value[:longest] for name, value in self.labels.items()}
            if len((text := _json(replace(self, labels=labels))).encode()) <= room:
                return text
        # A shell then opens in "/".
        return _json(replace(self, labels={}, workdir="", user=self.user[:32]))


def read_record(text: str | bytes) -> Record | None:
    """None for what somebody else stored."""
    try:
        fields = json.loads(text)
        return Record(
            id=str(fields["id"]),
            owner=str(fields["owner"]),
            workdir=str(fields["workdir"]),
            user=str(fields["user"]),
            labels={name: str(value) for name, value in fields["labels"].items()},
            created_at=float(fields["created_at"]),
            term=float(fields["term"]),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _json(record: Record) -> str:
    return json.dumps(asdict(record), ensure_ascii=False, separators=(",", ":"))
