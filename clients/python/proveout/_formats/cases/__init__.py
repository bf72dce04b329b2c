"""Reads datasets of cases."""

from proveout._formats.cases.loading import load_cases

__all__ = ["load_cases"]
