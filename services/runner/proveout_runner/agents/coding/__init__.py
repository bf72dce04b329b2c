"""Coding agents: programs that run in the sandbox, call a model by the gateway and write transcripts."""
