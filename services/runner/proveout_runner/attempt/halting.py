"""How much other work an attempt's error stops."""

from proveout_protos.model_pb2 import FAILURE_SCOPE_EVAL, FAILURE_SCOPE_EXPERIMENT, Error
from proveout_runner.model.target import Conditions

_IMAGE_FAULTS = ("image-not-found", "image-build-failed")


def narrow_scope(error: Error, conditions: Conditions) -> None:
    """An image that only some evals ask for says nothing about the others."""
    if (
        error.code in _IMAGE_FAULTS
        and error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT
        and conditions.function.environment in conditions.experiment.environments
    ):
        error.failure_class.scope = FAILURE_SCOPE_EVAL
