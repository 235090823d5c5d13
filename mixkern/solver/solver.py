"""The public solver. It validates its arguments and delegates to the drivers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, TypedDict, Unpack, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mixkern.domain.grid import FieldLike, Grid
from mixkern.flows.flow import Flow
from mixkern.kernels.advection.selection import KernelName
from mixkern.solver.broadcasting import differentiate_fields, evolve_fields
from mixkern.solver.equation import Equation, resolve_diffusion, validate_mean_gradient
from mixkern.solver.resolution import compute_truncated_fraction, warn_if_truncated
from mixkern.solver.schemes import Scheme, Stepping
from mixkern.solver.state import SpectralBatch
from mixkern.solver.stepper import Stepper
from mixkern.solver.system import SpectralSystem
from mixkern.solver.time_step import Amplitudes, validate_schedule
from mixkern.support.pickling import PickledByFields
from mixkern.support.typing import Array, FloatArray
from mixkern.support.validation import (
    validate_bool,
    validate_choice,
    validate_dtype,
    validate_instance,
    validate_integer,
    validate_positive_float,
)

# The largest magnitude, and the reciprocal of the smallest, whose squares each precision can sum.
MAX_MAGNITUDE = {np.dtype(np.float32): 1e15, np.dtype(np.float64): 1e120}


class SolverOptions(TypedDict, total=False):
    """The parameters of `Solver`."""

    grid: Grid
    flow: Flow
    peclet: float | None
    diffusivity: float | None
    source: FieldLike | None
    decay_rate: float
    mean_gradient: ArrayLike | None
    spectral_filter: bool
    dt: float | None
    scheme: Scheme | None
    dtype: DTypeLike
    kernel: KernelName | None


@dataclass(frozen=True, eq=False, init=False)
class Solver(PickledByFields):
    """Dealiased spectral solver of the advection-diffusion equation for a passive scalar.

    The equation is ``∂c/∂t + u·∇c = diffusivity ∇²c + source − decay_rate c − u·mean_gradient``, with
    ``u = Σ amplitudes[i] · flow[i]``. A solver is immutable and picklable, and threads can share it. A result depends
    neither on the rest of its batch nor on ``workers``. Each parameter is also an attribute.

    Parameters
    ----------
    grid : Grid
        The domain, its boundaries and its resolution.
    flow : Flow
        The m basis flows, on the same domain.
    peclet : float, optional
        ``1 / diffusivity``, whatever the length and the speed. The default is infinity.
    diffusivity : float, optional
        In length² / time. Give at most one of `peclet` and `diffusivity`.
    source : array_like, shape (ny, nx), or callable, optional
        Steady source in units of c / time, or a function ``source(x, y)``.
    decay_rate : float, default 0
        Nonnegative rate of uniform decay, in 1 / time.
    mean_gradient : (float, float), optional
        ``(gx, gy)`` of an imposed linear profile; c is then the deviation from it. It must be parallel to any wall.
    spectral_filter : bool, default False
        Whether to absorb variance near the cutoff. An under-resolved Φ is then too low instead of too high.
    dt : float, optional
        Upper bound on the step: an interval takes ``ceil(duration / dt)`` equal steps. By default the step is chosen
        for stability and accuracy.
    scheme : {"rk4", "chebyshev"}, optional
        Integrating-factor RK4, or a Chebyshev series for piecewise-constant amplitudes. The default is the series where
        `dt` is omitted and it is the cheaper, and otherwise RK4.
    dtype : {"float64", "float32"}, default "float64"
        Working precision.
    kernel : {"sectors", "stencil", "fft"}, optional
        Advection operator. All give the same result to rounding; the default is the cheapest that supports `flow`.

    Raises
    ------
    ValueError
        If a value is out of range, the domains differ, or `flow` or `mean_gradient` crosses a wall.

    Warns
    -----
    AccuracyWarning
        If dealiasing removes over 1 % of the energy of a basis flow, or of the variance of `source`.
    """

    grid: Grid
    flow: Flow
    peclet: float
    diffusivity: float = field(init=False)
    source: FloatArray | None = field(repr=False)
    decay_rate: float
    mean_gradient: tuple[float, float]
    spectral_filter: bool
    dt: float | None
    scheme: Scheme | None
    dtype: np.dtype[Any]
    kernel: KernelName | None

    def __init__(
        self,
        grid: Grid,
        flow: Flow,
        *,
        peclet: float | None = None,
        diffusivity: float | None = None,
        source: FieldLike | None = None,
        decay_rate: float = 0.0,
        mean_gradient: ArrayLike | None = None,
        spectral_filter: bool = False,
        dt: float | None = None,
        scheme: Scheme | None = None,
        dtype: DTypeLike = "float64",
        kernel: KernelName | None = None,
    ) -> None:
        peclet, diffusivity = resolve_diffusion(peclet, diffusivity)
        vars(self).update(
            grid=validate_instance("grid", grid, Grid),
            flow=validate_instance("flow", flow, Flow).adapt_to_grid(grid),
            peclet=peclet,
            diffusivity=diffusivity,
            decay_rate=validate_positive_float("decay_rate", decay_rate, allow_zero=True),
            mean_gradient=validate_mean_gradient(mean_gradient, grid),
            spectral_filter=validate_bool("spectral_filter", spectral_filter),
            dt=None if dt is None else validate_positive_float("dt", dt),
            scheme=validate_choice("scheme", scheme, [*get_args(Scheme.__value__), None]),
            dtype=validate_dtype(dtype),
            kernel=kernel,
        )
        vars(self).update(source=None if source is None else self._validate_source(source))
        validate_choice("kernel, for this flow,", kernel, [*self.system.kernel_costs, None])
        self._warn_if_inputs_truncated()

    def advance(self, c0: FieldLike, amplitudes: Amplitudes, duration: float, *, workers: int = 1) -> FloatArray:
        """Integrate from t = 0 to t = `duration`.

        Parameters
        ----------
        c0 : array_like, shape (..., ny, nx), or callable
            Initial field, or a function ``c0(x, y)``. Leading axes are batch axes.
        amplitudes : array_like, shape (..., m), or callable
            Coefficients of the basis flows; the batch axes broadcast against those of `c0`. A function
            ``amplitudes(t)`` must return shape (m,).
        duration : float
            Nonnegative integration time, in units of length / velocity.
        workers : int, default 1
            Number of threads, over the batch or within one large field.

        Returns
        -------
        ndarray, shape (..., ny, nx)
            The field at t = `duration`, with the solver's `dtype`.

        Raises
        ------
        ValueError
            If the shapes do not broadcast, an input is not finite, or `dt` exceeds the stability limit.

        Warns
        -----
        AccuracyWarning
            If dealiasing removes over 1 % of the variance of `c0`, or the solution is under-resolved.
        """
        times = np.array([0.0, validate_positive_float("duration", duration, allow_zero=True)])
        schedule = amplitudes if callable(amplitudes) else self.flow.validate_amplitudes(amplitudes)[..., None, :]
        return evolve_fields(self.system, self.validate_initial(c0, "c0"), schedule, times, [1], workers)[..., 0, :, :]

    def evolve(
        self,
        c0: FieldLike,
        amplitudes: Amplitudes,
        times: ArrayLike,
        *,
        save: Sequence[int] | None = None,
        workers: int = 1,
    ) -> FloatArray:
        """Integrate through consecutive intervals, and return the field at their ends.

        Parameters
        ----------
        c0 : array_like, shape (..., ny, nx), or callable
            The field at ``times[0]``, or a function ``c0(x, y)``. Leading axes are batch axes.
        amplitudes : array_like, shape (..., len(times) − 1, m) or (m,), or callable
            One row for each interval, one row for a steady flow, or a function ``amplitudes(t)`` of shape (m,).
        times : array_like, shape (n,)
            Two or more increasing times.
        save : sequence of int, optional
            Indices of the times to return; ``[-1]`` selects the last. The default is all.
        workers : int, default 1
            Number of threads, over the batch or within one large field.

        Returns
        -------
        ndarray, shape (..., len(save), ny, nx)
            The fields, with the solver's `dtype`.

        Raises
        ------
        ValueError
            If `times` does not increase or does not match `amplitudes`, and as `advance`.

        Warns
        -----
        AccuracyWarning
            As `advance`.
        """
        schedule, times = validate_schedule(self.flow, amplitudes, times)
        save_indices = validate_save_indices(save, len(times))
        return evolve_fields(self.system, self.validate_initial(c0, "c0"), schedule, times, save_indices, workers)

    def gradient(
        self,
        c0: FieldLike,
        amplitudes: ArrayLike,
        duration: float,
        cotangent: ArrayLike | None = None,
        *,
        workers: int = 1,
    ) -> tuple[FloatArray, FloatArray]:
        """Differentiate a function J of ``c = advance(c0, amplitudes, duration)``, exactly for the discrete scheme.

        Parameters
        ----------
        c0 : array_like, shape (..., ny, nx), or callable
            Initial field, or a function ``c0(x, y)``.
        amplitudes : array_like, shape (..., m)
            Coefficients of the basis flows.
        duration : float
            Nonnegative integration time.
        cotangent : array_like, shape (..., ny, nx), optional
            J is ``(cotangent * c).sum()`` for each member. By default J is the mix-variance Φ of c.
        workers : int, default 1
            Number of threads over the batch.

        Returns
        -------
        field_gradient : ndarray, shape (..., ny, nx)
            ∂J/∂c0 for each member of the broadcast batch.
        amplitude_gradient : ndarray, shape (..., m)
            ∂J/∂amplitudes for each member.

        Raises
        ------
        ValueError
            As `advance`.

        Warns
        -----
        AccuracyWarning
            As `advance`.
        """
        times = np.array([0.0, validate_positive_float("duration", duration, allow_zero=True)])
        rows = self.flow.validate_amplitudes(amplitudes)[..., None, :]
        weights = None if cotangent is None else self.grid.validate_field(cotangent, "cotangent")[..., None, :, :]
        initial = self.validate_initial(c0, "c0")
        field_gradient, amplitude_gradient = differentiate_fields(
            self.system, initial, rows, times, [1], weights, workers
        )
        return field_gradient, amplitude_gradient[..., 0, :]

    def evolve_gradient(
        self,
        c0: FieldLike,
        amplitudes: ArrayLike,
        times: ArrayLike,
        cotangent: ArrayLike,
        *,
        save: Sequence[int] | None = None,
        workers: int = 1,
    ) -> tuple[FloatArray, FloatArray]:
        """Differentiate ``J = (cotangent * evolve(c0, amplitudes, times, save=save)).sum()`` for each member.

        Parameters
        ----------
        c0, amplitudes, times, save, workers
            As for `evolve`, except that `amplitudes` cannot be a function.
        cotangent : array_like, shape (..., len(save), ny, nx)
            The derivative of J with respect to each saved field.

        Returns
        -------
        field_gradient : ndarray, shape (..., ny, nx)
            ∂J/∂c0 for each member of the broadcast batch.
        amplitude_gradient : ndarray, shape (..., len(times) − 1, m)
            The derivative of J with respect to the amplitudes of each interval.
        """
        rows, times = validate_schedule(self.flow, amplitudes, times)
        if callable(rows):
            raise TypeError(f"amplitudes must be an array (..., interval, m) for a gradient, not {amplitudes!r:.60}")
        save_indices = validate_save_indices(save, len(times))
        weights = self.grid.validate_field(cotangent, "cotangent")
        if weights.shape[-3:-2] != (len(save_indices),):
            raise ValueError(
                f"cotangent must have one field for each of {len(save_indices)} saved times, "
                f"not the shape {weights.shape}"
            )
        initial = self.validate_initial(c0, "c0")
        return differentiate_fields(self.system, initial, rows, times, save_indices, weights, workers)

    def time_step(self, amplitudes: ArrayLike) -> float:
        """Return the upper bound on the RK4 step.

        Parameters
        ----------
        amplitudes : array_like, shape (..., m)
            All the amplitudes that the step must suit.

        Returns
        -------
        float
            The solver's `dt` if it was given, and otherwise the default step. It is infinite if any step is exact.
        """
        selector = self.system.step_size_selector
        return selector.compute_max_dt(selector.compute_max_frequency(self.flow.validate_amplitudes(amplitudes)))

    def stepper(self, c0: FieldLike, dt: float, *, strain_rate: float | None = None) -> tuple[Stepper, Array]:
        """Create a `Stepper` that takes RK4 steps of exactly `dt`, and the spectral state of `c0`.

        Parameters
        ----------
        c0 : array_like, shape (..., ny, nx), or callable
            Initial field, or a function ``c0(x, y)``.
        dt : float
            The step; see `time_step`.
        strain_rate : float, optional
            The rms of ``|∇u|`` that sets the strength of the filter. Required with ``spectral_filter=True``.

        Returns
        -------
        stepper : Stepper
            Valid for `state` and its copies.
        state : ndarray, shape (..., size)
            The opaque state.

        Warns
        -----
        AccuracyWarning
            If dealiasing removes over 1 % of the variance of `c0`.
        """
        if strain_rate is not None:
            strain_rate = validate_positive_float("strain_rate", strain_rate, allow_zero=True)
        stepping = Stepping(validate_positive_float("dt", dt), 1, self.system.select_filter_rate(strain_rate))
        initial = self.validate_initial(c0, "c0")
        batch = SpectralBatch.from_fields(self.system, initial.reshape(-1, *self.grid.shape))
        warn_if_truncated("c0", batch.truncated_fraction)
        stepper = Stepper(self.system, batch.layout.key.active_sectors, stepping)
        return stepper, batch.states.reshape(*initial.shape[:-2], batch.layout.size)

    def replace(self, **changes: Unpack[SolverOptions]) -> Solver:
        """Return a solver with some parameters changed.

        Parameters
        ----------
        **changes
            Parameters of `Solver`. On a new `grid`, the source is resampled.

        Returns
        -------
        Solver
            The new solver.
        """
        options: Any = {field.name: getattr(self, field.name) for field in fields(self) if field.init}
        if "diffusivity" in changes:
            del options["peclet"]
        if self.source is not None and "grid" in changes:
            options["source"] = validate_instance("grid", changes["grid"], Grid).resample(self.source)
        return Solver(**options | changes)

    @cached_property
    def system(self) -> SpectralSystem:
        """The discretized equation, for the package's own drivers."""
        equation = Equation(self.peclet, self.spectral_filter, self.decay_rate, self.source, self.mean_gradient)
        flow = self.flow.truncate_to_grid(self.grid)
        return SpectralSystem(self.grid, flow, equation, self.dt, self.dtype, self.kernel, self.scheme)

    @property
    def selected_kernel(self) -> KernelName:
        """The advection operator in use."""
        return self.system.selected_kernel

    def validate_initial(self, value: FieldLike, name: str) -> FloatArray:
        """Return validated fields whose squares the working precision can sum. Errors name the parameter `name`."""
        values = self.grid.validate_field(value, name)
        magnitude = max(values.max(initial=0), -values.min(initial=0))
        limit = MAX_MAGNITUDE[self.dtype]
        if magnitude > limit or 0 < magnitude < 1 / limit:
            raise ValueError(
                f"{name} reaches {magnitude:.3g}, outside the working range of {self.dtype}, {1 / limit:g} to "
                f"{limit:g}; rescale it towards 1"
            )
        return values

    def _validate_source(self, source: FieldLike) -> FloatArray:
        if np.isscalar(source):
            source = np.full(self.grid.shape, source)
        values = np.array(self.validate_initial(source, "source"))
        if values.ndim != 2:
            raise ValueError(f"source must be one field (ny, nx) = {self.grid.shape}, not of shape {values.shape}")
        values.flags.writeable = False
        return values

    def _warn_if_inputs_truncated(self) -> None:
        energy = self.flow.energy_gram_matrix.diagonal()
        removed_energy = energy - self.system.flow.energy_gram_matrix.diagonal()
        warn_if_truncated("flow", float((removed_energy / np.where(energy > 0, energy, 1)).max()))
        if self.source is not None:
            retained = self.grid.synthesize_fields(self.system.forcing_spectra[0])
            warn_if_truncated("source", compute_truncated_fraction(self.source, float(retained.var())))


def validate_save_indices(save: Sequence[int] | None, time_count: int) -> list[int]:
    """Return the nonnegative indices of the times that `save` selects, by default all of them."""
    indices = range(time_count) if save is None else save
    return [validate_integer("save", index, -time_count, time_count - 1) % time_count for index in indices]
