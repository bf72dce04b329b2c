"""The version of the one distribution."""

VERSION = "0.2.0"
