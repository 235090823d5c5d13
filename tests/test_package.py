"""The architecture: layers, heavy imports and public names."""

import ast
import graphlib
import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mixkern as mk

PACKAGE = Path(mk.__file__).parent
MODULE_PATHS = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}

# A layer imports only from those before it.
LAYERS = [
    *("support", "domain", "fields", "flows", "kernels", "solver", "lagrangian", "control", "autograd", "optimizers"),
    *("envs", "dqn", "plotting", "io", "runs", "experiments", "cli", "__main__"),
]
FORBIDDEN_LAYER_IMPORTS = {("envs", "optimizers"), ("dqn", "optimizers")}
ALLOWED_IMPORTERS = {
    "numba": ("mixkern.kernels",),
    "llvmlite": ("mixkern.kernels",),
    "rocket_fft": ("mixkern.kernels",),
    "torch": ("mixkern.dqn.network", "mixkern.autograd"),
    "mixkern.kernels": ("mixkern.kernels", "mixkern.solver", "mixkern.lagrangian"),
}


def list_imports(module):
    """Return the modules that `module` imports anywhere, lazily or for type checking too."""
    imported = set()
    for node in ast.walk(ast.parse(MODULE_PATHS[module].read_text())):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            submodules = (f"{node.module}.{alias.name}" for alias in node.names)
            imported |= {name if name in MODULE_PATHS else node.module for name in submodules}
    return imported


IMPORTS = {module: list_imports(module) for module in MODULE_PATHS}


def run_python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, **options).stdout


def test_imports_follow_layers():
    violations = []
    for module in MODULE_PATHS.keys() - {"mixkern"}:
        for imported in IMPORTS[module] & MODULE_PATHS.keys():
            layer = module.split(".")[1]
            imported_layer = f"{imported}.cli".split(".")[1]  # the top-level names serve the command line only
            if LAYERS.index(imported_layer) > LAYERS.index(layer) or (layer, imported_layer) in FORBIDDEN_LAYER_IMPORTS:
                violations.append(f"{module} imports {imported}")
    assert not violations


def test_imports_have_no_cycle():
    order = list(graphlib.TopologicalSorter(IMPORTS).static_order())
    assert order.index("mixkern.solver.stepper") < order.index("mixkern.solver.solver")


@pytest.mark.parametrize("library", ALLOWED_IMPORTERS)
def test_library_has_only_its_allowed_importers(library):
    importers = [
        module for module, names in IMPORTS.items() if any(f"{name}.".startswith(f"{library}.") for name in names)
    ]
    assert importers
    assert [module for module in importers if not module.startswith(ALLOWED_IMPORTERS[library])] == []


def test_top_level_has_at_most_six_files():
    assert len([path for path in PACKAGE.iterdir() if path.is_file()]) <= 6


def test_init_files_define_nothing():
    definitions = [
        f"{path}: {node.name}"
        for path in PACKAGE.rglob("__init__.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    ]
    assert not definitions


def test_heavy_libraries_load_only_on_use():
    print_loaded = "print({'numba', 'torch', 'matplotlib'} & sys.modules.keys())"
    optimize = "mk.optimize(mk.Problem(grid=32, peclet=100, horizon=0.2), method='greedy')"
    output = run_python(f"import sys, mixkern as mk, mixkern.cli; {print_loaded}; {optimize}; {print_loaded}")
    assert output.split() == ["set()", "{'numba'}"]


@pytest.mark.parametrize("name", mk.__all__)
def test_public_name_is_documented(name):
    public_object = getattr(mk, name)
    assert not public_object.__doc__.startswith(f"{name}(")  # the docstring that a dataclass generates
    if inspect.isfunction(public_object):
        assert "Parameters\n" in public_object.__doc__
    assert name in (PACKAGE.parent / "docs" / "api.md").read_text()


def test_solver_runs_without_writable_cache(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "mixkern", ignore=shutil.ignore_patterns("__pycache__"))
    blocking_file = copy / "kernels" / "__pycache__"
    blocking_file.touch()  # a file in the directory's position stops even root
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(blocking_file), "XDG_CACHE_HOME": str(blocking_file)}
    code = "import mixkern as mk; print(mk.Problem().simulate([0]).mix_variance[-1])"
    assert float(run_python(code, cwd=tmp_path, env=environment)) == pytest.approx(0.06587588254119126, rel=1e-10)
    assert not list(tmp_path.rglob("*.nbi"))
