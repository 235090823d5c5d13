"""The optimal-control problem: constraints, objectives, actions and grid refinement."""
