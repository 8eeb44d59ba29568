"""The version of both distributions."""

VERSION = "0.2.0"
