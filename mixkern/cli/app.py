"""The entry point: it registers the commands, and turns errors and signals into an exit status."""

import atexit
import gc
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from mixkern.cli import commands, studies
from mixkern.cli.output import INTERRUPTED_STATUS, configure_console
from mixkern.support.signals import interrupt_on_sigterm

GC_THRESHOLD = 50_000  # allocations between collections

app = App(
    name="mixkern",
    help="Optimise fluid mixing on a CPU.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    print_error=False,
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
)
_COMMANDS: tuple[Callable[..., int | None], ...] = (
    commands.train,
    commands.optimize,
    commands.simulate,
    commands.evaluate,
    commands.export,
    studies.sweep,
    studies.compare,
    studies.leaderboard,
    studies.reproduce,
    studies.sensors,
)
for _index, _command in enumerate(_COMMANDS):
    app.command(_command, sort_key=_index)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default the process's own arguments, and return the exit status.

    Invalid input prints one line and gives status 1. Ctrl-C or SIGTERM gives 130.
    """
    if arguments is None:
        # This process is ours. Scanning the long-lived objects of torch and numba, during their import and again at
        # exit, would take about a second.
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
    with configure_console(), interrupt_on_sigterm():
        try:
            return app(arguments) or 0
        except KeyboardInterrupt:
            return INTERRUPTED_STATUS
        except MemoryError as error:
            message = f"out of memory; use a smaller grid or batch. {error}"
        except (CycloptsError, ValueError, TypeError, OSError) as error:
            message = "; ".join([str(error), *getattr(error, "__notes__", ())])
        print(f"error: {message}", file=sys.stderr)
        return 1
