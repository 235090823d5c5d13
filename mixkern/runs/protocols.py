"""Loading a protocol from a table, a run directory or the bundled data."""

import math
from pathlib import Path

from mixkern.io.protocols import read_protocol_table
from mixkern.runs.directory import RunDirectory
from mixkern.runs.formats import PROTOCOL_FILENAME, SETTINGS_FILENAME
from mixkern.support.typing import Array, PathLike

BEST_PROTOCOL_DIRECTORY = Path(__file__).parent.parent / "data" / "records"


def load_protocol(source: PathLike, horizon: float = 1.0) -> Array:
    """Read a protocol from a run directory, a table, or the bundled best known protocols.

    Parameters
    ----------
    source : str or path
        A run directory, a delimited text file, or a bundled name such as ``"gradient-pe-inf"``. A table has a
        ``theta`` column, or the columns ``a1`` to ``am``, or is one column of numbers without a header.
    horizon : float, default 1.0
        The duration of a table's protocol. A ``t`` or ``time`` column must give the starts of equal intervals that
        fill it. A run directory or a bundled protocol has its own.

    Returns
    -------
    ndarray, shape (intervals,) or (intervals, m)
        The angles θ in radians, or the amplitudes of m basis flows.

    Raises
    ------
    ValueError
        If the file is missing or ambiguous. The message names the line and the cause.
    """
    if Path(source).is_dir():
        run = RunDirectory(source)
        problem = run.read_record(SETTINGS_FILENAME)["problem"]
        if problem is None:
            raise ValueError(f"{source} was trained on a Gymnasium environment, so it stores no protocol")
        return read_protocol_table(run.get_path(PROTOCOL_FILENAME), problem["horizon"])
    if _is_bundled(source):
        return read_protocol_table(BEST_PROTOCOL_DIRECTORY / f"{source}.csv", 1.0)
    return read_protocol_table(Path(source), horizon)


def get_protocol_peclet(source: str) -> float:
    """Return the Péclet number for which a bundled protocol was optimized, or the benchmark's for any other source."""
    return float(source.rpartition("-")[2]) if _is_bundled(source) else math.inf


def _is_bundled(source: PathLike) -> bool:
    return not Path(source).exists() and source in [path.stem for path in BEST_PROTOCOL_DIRECTORY.glob("*.csv")]
