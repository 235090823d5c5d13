"""Optimizers of open-loop protocols, and the baselines to compare them with."""
