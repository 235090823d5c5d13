"""How kernels are compiled and cached."""

import contextlib
import hashlib
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numba.extending
import numpy as np
import rocket_fft
from llvmlite import binding
from numba.core import serialize
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from mixkern.support.files import open_atomic

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise RuntimeError("mixkern's kernels cannot run uncompiled; unset the environment variable NUMBA_DISABLE_JIT")

_ENTRY_POINT_OPTIONS: Any = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},  # without `nnan` and `ninf`, which would hide divergence
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "forceinline": False,
    "_nrt": True,
    "nogil": True,
}


class _LinkOnlyLibrary(JITCodeLibrary):
    """Code that is optimized and translated to machine code only as part of the entry points that link it.

    numba does both for every function on its own too, which takes most of the time for deeply nested kernels.
    """

    _shared_module: Any

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"  # LLVM discards such a function if it has no caller
        self._shared_module = self._final_module.clone()
        super()._optimize_final_module()  # type: ignore[no-untyped-call]


class _LinkOnlyCompiler(Compiler):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)  # type: ignore[no-untyped-call]
        codegen = self.state.targetctx.codegen()
        self.state.library = _LinkOnlyLibrary(codegen, "mixkern")  # type: ignore[no-untyped-call]


_INTERNAL_OPTIONS: Any = _ENTRY_POINT_OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _LinkOnlyCompiler}

# Without numba's runtime there is no reference counting, and an allocation fails to compile.
_INLINE_OPTIONS: Any = _INTERNAL_OPTIONS | {"forceinline": True, "_nrt": False}

# numba watches only a function's own file. This digest covers every file whose code a kernel can contain.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES + f"{numba.__version__} {rocket_fft.__version__}".encode()).hexdigest()[:8]

_CHECKSUM_BYTES = 4

# numba compiles a callee again for each literal argument, unless it is wrapped in this.
as_runtime_int = cast(Callable[[int], int], np.intp)


class _CacheFiles:
    """Replaces numba's `IndexDataCacheFile` with one checksummed file for each key, named by the key's hash.

    numba numbers its data files through an index that it updates without a lock, so after a race between processes a
    key can map to the code for another signature or processor. Here no file is shared between keys.
    """

    def __init__(self, directory: str, prefix: str) -> None:
        self._directory = Path(directory)
        self._prefix = prefix

    def load(self, key: Any) -> Any:
        """Return the entry for `key`, or `None` if it is missing or corrupt."""
        try:
            content = self._get_path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == _compute_checksum(payload) else None

    def save(self, key: Any, entry: Any) -> None:
        """Write the entry for `key` atomically."""
        payload = serialize.dumps(entry)
        with open_atomic(self._get_path(key)) as file:
            file.write(_compute_checksum(payload) + payload)

    def _get_path(self, key: Any) -> Path:
        return self._directory / f"{self._prefix}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES)


class _KernelCache(FunctionCache):
    """numba's disk cache on `_CacheFiles`. A failed write, as on a full disk, is ignored."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self._cache_file: Any = _CacheFiles(self.cache_path, self._impl.filename_base)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)  # type: ignore[no-untyped-call]


def jit_entry_point[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls: it releases the GIL, and is cached if a cache directory is writable."""
    function.__qualname__ += f"_{_DIGEST}"  # the name is part of the cache's file names
    compiled = numba.njit(**_ENTRY_POINT_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # raised if the package and the home directory are both read-only
        compiled._cache = _KernelCache(function)
    return cast(F, compiled)


def jit_internal[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call, and that is too large to inline."""
    return cast(F, numba.njit(**_INTERNAL_OPTIONS)(function))


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a function into its callers, where its constant arguments are folded.

    It cannot allocate, and counts no references: only another `jit_inline` function may take an array from it.
    """
    return cast(F, numba.njit(**_INLINE_OPTIONS)(function))


def dispatch_on_type(select: Callable[[Any], Callable[..., Any]], *, is_inline: bool = True) -> Callable[..., Any]:
    """Return a function for compiled code that runs `select(numba type of its first argument)`, a plain function."""

    def run_selected(*_: Any) -> None:
        raise NotImplementedError("this function can be called only from compiled code")

    options = _INLINE_OPTIONS if is_inline else _INTERNAL_OPTIONS
    numba.extending.overload(run_selected, jit_options=options, strict=False)(lambda first, *_: select(first))
    return run_selected


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Define an operation in LLVM IR. Callers omit the first argument, numba's typing context."""
    return numba.extending.intrinsic(definition)
