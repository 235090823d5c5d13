"""Start-up times, each in a new process."""

import os
import subprocess
import sys
import tempfile

SIMULATE = "import mixkern as mk; mk.Problem().simulate([0.3] * 50)"


def run_python(*arguments, **environment):
    subprocess.run([sys.executable, *arguments], env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)


class StartUp:
    number = 1
    repeat = 3
    rounds = 1
    warmup_time = 0

    def setup(self):
        run_python("-c", SIMULATE)

    def time_import(self):
        run_python("-c", "import mixkern")

    def time_help(self):
        run_python("-m", "mixkern", "--help")

    def time_first_simulate_warm(self):
        run_python("-c", SIMULATE)

    def time_first_simulate_cold(self):
        with tempfile.TemporaryDirectory() as cache_directory:
            run_python("-c", SIMULATE, NUMBA_CACHE_DIR=cache_directory)
