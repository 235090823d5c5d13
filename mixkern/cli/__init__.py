"""The command line. Each command parses its options, calls one Python function, and prints."""

from mixkern.cli.app import main

__all__ = ["main"]
