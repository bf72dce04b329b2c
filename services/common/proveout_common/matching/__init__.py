"""What the SDK's matchers and the runner's checks on evidence must do alike."""
