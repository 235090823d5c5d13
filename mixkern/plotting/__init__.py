"""Figures and images. This package returns them and writes no file."""
