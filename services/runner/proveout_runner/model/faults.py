"""The runner's refusals of a request."""

from collections.abc import Mapping

import grpc
from google.protobuf.message import Message

from proveout_common.rpc.faults import Fault


def invalid(code: str, message: str) -> Fault:
    return Fault(code, message, status=grpc.StatusCode.INVALID_ARGUMENT)


def not_found(code: str, message: str) -> Fault:
    return Fault(code, message, status=grpc.StatusCode.NOT_FOUND)


def unavailable(code: str, message: str) -> Fault:
    return Fault(code, message, status=grpc.StatusCode.UNAVAILABLE)


def bad_option(message: str) -> Fault:
    return invalid("bad-option", message)


def nothing_selected(message: str) -> Fault:
    return invalid("nothing-selected", message)


def check_options(rules: Mapping[str, bool]) -> None:
    """Each rule is a sentence, and whether it holds. Raises the first that does not."""
    for rule, holds in rules.items():
        if not holds:
            raise bad_option(rule)


def has_unknown_fields(message: Message) -> bool:
    """Whether it was made from other protos than these, and so says something that would be overlooked."""
    known = type(message)()
    known.CopyFrom(message)
    known.DiscardUnknownFields()
    return known.ByteSize() != message.ByteSize()
