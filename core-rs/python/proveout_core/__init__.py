"""The Rust core, and the guest binary that ships beside it."""

import os

GUEST_BINARY = os.path.join(os.path.dirname(__file__), "proveout-guest")
