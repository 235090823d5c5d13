"""Sets of candidate protocols, held as arrays so that a whole set is evaluated in one call."""

from dataclasses import dataclass

import numpy as np

from mixkern.support.typing import Array

DUPLICATE_TOLERANCE = 5e-4  # in the log objective; symmetric copies of a protocol have equal values


@dataclass(frozen=True, eq=False)
class Population:
    """Candidates and their values on one grid."""

    log_objectives: Array  # (count,)
    protocols: Array  # (count, intervals, ...): parameters, or action indices in the discrete search

    def __len__(self) -> int:
        return len(self.log_objectives)

    def __getitem__(self, indices: slice | Array) -> Population:
        return Population(self.log_objectives[indices], self.protocols[indices])

    def merge(self, other: Population) -> Population:
        """Return the candidates of both populations."""
        return Population(
            np.concat([self.log_objectives, other.log_objectives]), np.concat([self.protocols, other.protocols])
        )

    def select_distinct(self, count: int, tolerance: float = DUPLICATE_TOLERANCE) -> Population:
        """Return at most `count` candidates, best first, skipping any within `tolerance` of a selected one."""
        selected: list[int] = []
        threshold = -np.inf
        for index in np.argsort(self.log_objectives, kind="stable").tolist():
            if len(selected) < count and self.log_objectives[index] > threshold:
                selected.append(index)
                threshold = self.log_objectives[index] + tolerance
        return self[np.array(selected, int)]
