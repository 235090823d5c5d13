"""Decision processes, and their Gymnasium interface."""
