"""The optimization methods by name, and the options of each."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from mixkern.support.schema import check_keys
from mixkern.support.validation import validate_bool, validate_choice, validate_integer, validate_positive_float

type Method = Literal["gradient", "search", "steady", "constant-rate", "random", "greedy", "local-in-time"]
type Algorithm = Literal["l-bfgs", "cg"]

MAX_LOOKAHEAD = 6


class MethodOptions(TypedDict, total=False):
    """The options of the optimization methods. Each belongs to one method, and the others reject it.

    Attributes
    ----------
    algorithm : {"l-bfgs", "cg"}, default "l-bfgs"
        The local minimizer of ``"gradient"``: L-BFGS or conjugate gradients.
    max_rate : float, optional
        For ``"gradient"`` with two flows, a limit on ``|dθ/dt|`` between intervals, in radians per unit time.
    samples : int, default 200
        The number of action sequences that ``"random"`` tries.
    lookahead : int, default 1
        The number of intervals, at most 6, over which ``"greedy"`` compares action sequences.
    discrete : bool, default False
        Limit ``"local-in-time"`` to the discrete actions of the environment.
    """

    algorithm: Algorithm
    max_rate: float | None
    samples: int
    lookahead: int
    discrete: bool


OPTION_NAMES: dict[Method, tuple[str, ...]] = {
    "gradient": ("algorithm", "max_rate"),
    "search": (),
    "steady": (),
    "constant-rate": (),
    "random": ("samples",),
    "greedy": ("lookahead",),
    "local-in-time": ("discrete",),
}


def validate_method_options(method: Method, options: Mapping[str, Any]) -> None:
    """Raise an error if `method` is unknown, or if `options` has a name or value that the method does not take."""
    names = OPTION_NAMES[validate_choice("method", method, OPTION_NAMES)]
    check_keys(options, [*names, "evaluations", "workers"], f"option of {method}")
    if "algorithm" in options:
        validate_choice("algorithm", options["algorithm"], ("l-bfgs", "cg"))
    if options.get("max_rate") is not None:
        validate_positive_float("max_rate", options["max_rate"])
    if "samples" in options:
        validate_integer("samples", options["samples"])
    if "lookahead" in options:
        validate_integer("lookahead", options["lookahead"], 1, MAX_LOOKAHEAD)
    if "discrete" in options:
        validate_bool("discrete", options["discrete"])
