"""The version of the one distribution."""

VERSION = "0.1.0"
