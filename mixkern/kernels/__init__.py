"""The compiled core. Only this package imports numba or rocket-fft.

Kernels do not check their input. `step`, `workspace` and `mix_variance` are public: call them from your own ``@njit``
code with the plan and the state of a `mixkern.Stepper`.
"""

from mixkern.kernels.integrator import mix_variance, step, workspace
from mixkern.kernels.plan import StepPlan, Workspace

__all__ = ["StepPlan", "Workspace", "mix_variance", "step", "workspace"]
