"""The agents that the runner drives."""
