"""Harbor's task folders as evals: reading them, and running them as Harbor does."""
