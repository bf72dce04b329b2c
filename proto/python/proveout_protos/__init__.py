"""The code that is generated from proto/proveout/v1. `make protos` writes it; do not edit it."""
