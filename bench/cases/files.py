"""Reading and writing files."""

import tempfile
from pathlib import Path

import numpy as np
import scipy.io
import xarray
from PIL import Image

import mixkern as mk
from mixkern.cli import main
from mixkern.io.protocols import write_protocol

from . import SIZES, make_short_problem, sample_protocols


class _TemporaryFiles:
    def create_directory(self):
        self.temporary_directory = tempfile.TemporaryDirectory()
        self.directory = Path(self.temporary_directory.name)

    def teardown(self, *_):
        self.temporary_directory.cleanup()


class ReadField(_TemporaryFiles):
    params = (["npy", "nc", "mat", "txt", "png"], SIZES)
    param_names = ("suffix", "n")

    def setup(self, suffix, n):
        self.create_directory()
        self.path = self.directory / f"field.{suffix}"
        self.grid = mk.Grid(n)
        field = np.random.default_rng(0).random((n, n))
        writers = {
            "npy": lambda: np.save(self.path, field),
            "nc": lambda: xarray.DataArray(field, dims=("y", "x")).to_netcdf(self.path),
            "mat": lambda: scipy.io.savemat(self.path, {"c": field}),
            "txt": lambda: np.savetxt(self.path, field),
            "png": lambda: Image.fromarray(np.uint8(255 * field)).save(self.path),
        }
        writers[suffix]()

    def time_load_field(self, *_):
        mk.load_field(self.path, self.grid)


class Files(_TemporaryFiles):
    """A problem of n × n points, and a table of 100 n rows."""

    params = (SIZES,)
    param_names = ("n",)

    def setup(self, n):
        self.create_directory()
        self.problem = make_short_problem(n, peclet=4 * n)
        write_protocol(self.directory / "table.csv", sample_protocols(100 * n), 1.0)
        write_protocol(self.directory / "protocol.csv", sample_protocols(50), self.problem.horizon)
        problem_text = f"grid = {n}\npeclet = {self.problem.peclet}\nhorizon = {self.problem.horizon}\n"
        (self.directory / "problem.toml").write_text(problem_text)

    def time_read_table(self, _):
        mk.load_protocol(self.directory / "table.csv")

    def time_simulate_command(self, _):
        protocol, problem, out = (str(self.directory / name) for name in ("protocol.csv", "problem.toml", "run"))
        assert main(["simulate", protocol, "--problem", problem, "--out", out, "--overwrite", "--quiet"]) == 0

    def time_export(self, _):
        mk.export(self.problem, sample_protocols(10), self.directory / "frames.nc", overwrite=True)

    def time_animate(self, _):
        mk.animate(self.problem, sample_protocols(50), self.directory / "run.gif", overwrite=True)
