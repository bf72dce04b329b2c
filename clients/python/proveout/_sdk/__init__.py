"""What evals, experiments and agents are written with. `proveout` re-exports the public names."""
