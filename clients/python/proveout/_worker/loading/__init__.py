"""Imports a project's evals and experiments, checks them, and describes them to the runner."""
