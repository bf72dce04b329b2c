"""Rules on attempts and their evidence that both the SDK and the runner apply."""
