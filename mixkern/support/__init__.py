"""Utilities with no knowledge of mixing."""
