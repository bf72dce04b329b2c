"""Picks the renderer for a run."""

import argparse
from collections.abc import Mapping

from proveout._feedback.renderer import Renderer
from proveout._feedback.terminal import Descriptor


def choose_renderer(args: argparse.Namespace, output: Descriptor, environ: Mapping[str, str]) -> Renderer:
    from proveout._feedback.json_lines import JsonRenderer

    return JsonRenderer()
