"""proveout: an evaluation runner for AI agents."""
