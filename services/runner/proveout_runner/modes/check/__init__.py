"""`proveout check`: tests evals by putting probes in the place of the agent."""
