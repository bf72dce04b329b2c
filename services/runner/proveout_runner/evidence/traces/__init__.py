"""OpenTelemetry traces: received for each attempt, and reduced to the spans worth keeping."""
