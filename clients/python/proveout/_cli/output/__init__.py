"""What the commands' output shares: the terminal, layout and wording, and the renderers of a run."""
