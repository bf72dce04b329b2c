"""What the OTLP reporter is made of."""
