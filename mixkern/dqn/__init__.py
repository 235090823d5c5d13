"""A minimal deep Q-learner. `trainer` holds the loop, and `network` is the only module that imports torch."""
