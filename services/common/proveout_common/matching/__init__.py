"""How values are compared and reported, alike for the SDK's matchers and the runner's checks on evidence."""
