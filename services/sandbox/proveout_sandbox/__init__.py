"""The sandbox broker: it creates sandboxes through providers and talks to their guests."""
