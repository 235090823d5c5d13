"""SIMD vectors for numba: LLVM's portable vector type, as wide as the processor's registers.

`load` reads consecutive entries of a contiguous array as one vector. Vectors add, subtract and multiply with
each other and with scalars. Nothing is bounds-checked.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, overload, register_jitable, register_model, type_callable
from numpy.typing import DTypeLike

from mixkern.kernels.jit import intrinsic, jit_inline
from mixkern.support.typing import Array

_CPU_FEATURES = getattr(numba.config, "CPU_FEATURES", None)
if _CPU_FEATURES is None:
    _CPU_FEATURES = binding.get_host_cpu_features().flatten()

VECTOR_BYTES = 64 if "+avx512f" in _CPU_FEATURES else 32
CACHE_LINE_BYTES = 64


def get_lane_count(dtype: DTypeLike) -> int:
    """Return the number of entries in one vector."""
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def round_up_to_lanes(count: int, dtype: DTypeLike) -> int:
    """Round a number of entries up to a whole number of vectors."""
    return math.ceil(count / get_lane_count(dtype)) * get_lane_count(dtype)


def _get_address(array: Array) -> int:
    """Return the address of a writable array's data. In Python, this is faster than `array.ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


overload(_get_address, strict=False)(lambda array: lambda array: np.intp(array.ctypes.data))


@register_jitable
def allocate_aligned(count: int, dtype: Any) -> Array:
    """Return zeros that start on a cache line, in Python or in a kernel. A load that spans two lines takes longer."""
    padded = np.zeros(count + CACHE_LINE_BYTES // 4, dtype)  # an entry has at least 4 bytes
    start = (-_get_address(padded) & (CACHE_LINE_BYTES - 1)) // padded.itemsize
    return padded[start : start + count]


@jit_inline
def fill_zeros(values: Array, start: int, stop: int) -> None:
    """Set `values[start:stop]` to zero. The assignment to a slice takes seconds to compile."""
    for i in range(start, stop):
        values[np.uintp(i)] = 0


def copy_aligned(values: Array, dtype: DTypeLike) -> Array:
    """Return a copy of `values` that starts on a cache line."""
    copy = allocate_aligned(values.size, dtype).reshape(values.shape)
    copy[...] = values
    return copy


class Vector(types.Type):
    """The numba type of one register of floats."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        register = ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes)
        super().__init__(manager, vector, register)  # type: ignore[no-untyped-call]


def _get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Vector(array_type.dtype))
    return builder.bitcast(builder.gep(data, [index], inbounds=True), vector.as_pointer())


def _shuffle_lanes(builder: Any, value: Any, order: list[int]) -> Any:
    """Select lanes of `value`. An index past the last lane selects zero."""
    indices = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    return builder.shuffle_vector(value, ir.Constant(value.type, None), indices)


def _broadcast_scalar(context: Any, builder: Any, value: Any, source: Any, vector: Vector) -> Any:
    if source == vector:
        return value
    scalar = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(ir.Constant(context.get_value_type(vector), None), scalar, ir.IntType(32)(0))
    return _shuffle_lanes(builder, first, [0] * vector.lanes)


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """Return the number of entries of `array` in one vector, as a compile-time constant."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector(array.dtype).lanes)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at a flat index."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, array, *args), align=array.dtype.bitwidth // 8)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector that starts at a flat index."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _get_vector_pointer(context, builder, array, *args[:2]), align=array.dtype.bitwidth // 8)

    return types.void(array, types.intp, Vector(array.dtype)), emit


@intrinsic
def splat(_: Any, array: Any, value: Any) -> Any:
    """Return a vector of the precision of `array`, with `value` in every lane."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _broadcast_scalar(context, builder, args[1], value, vector)

    return vector(array, value), emit


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of a vector."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        total = args[0]
        for level in range(1, vector.lanes.bit_length()):
            order = [lane ^ (vector.lanes >> level) for lane in range(vector.lanes)]
            total = builder.fadd(total, _shuffle_lanes(builder, total, order))
        return builder.extract_element(total, ir.IntType(32)(0))

    return vector.dtype(vector), emit


@intrinsic
def hide_from_optimizer(_: Any, index: Any) -> Any:
    """Return an integer unchanged, hiding its value from LLVM: a short loop over it is then not unrolled.

    Setting up an unrolled loop can cost as much as the dozen vectors that it then runs over.
    """

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        identity = ir.InlineAsm(ir.FunctionType(args[0].type, [args[0].type]), "", "=r,0")
        return builder.call(identity, args, attrs=("nounwind", "readnone"))

    return types.intp(types.intp), emit


def _define_permutation(order: Callable[[int], list[int]]) -> Any:
    @intrinsic
    def permute(_: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, args: _shuffle_lanes(builder, args[0], order(vector.lanes))

    return permute


shift_up = _define_permutation(lambda n: [n, *range(n - 1)])  # lane i takes lane i − 1; the first takes zero
shift_down = _define_permutation(lambda n: [*range(1, n + 1)])  # lane i takes lane i + 1; the last takes zero
reverse = _define_permutation(lambda n: [*range(n)][::-1])
swap_pairs = _define_permutation(lambda n: [i ^ 1 for i in range(n)])  # exchanges real and imaginary parts


def _define_arithmetic(function: Any, instruction: str) -> None:
    @type_callable(function)
    def infer_result_type(_: Any) -> Any:
        return lambda left, right: next((side for side in (left, right) if isinstance(side, Vector)), None)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        sides = [_broadcast_scalar(context, builder, value, source, signature.return_type) for value, source in pairs]
        return getattr(builder, instruction)(*sides, flags=["contract"])

    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(emit)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")

FLUSH_SUBNORMALS = 0x8040  # the flush-to-zero and denormals-are-zero bits of MXCSR


@intrinsic
def exchange_mxcsr(_: Any, keep_mask: Any, set_mask: Any) -> Any:
    """Set this thread's x86 floating-point mode to `mode & keep_mask | set_mask`, and return the old mode.

    Diffusion drives outer modes through the subnormal range, where some x86 processors stall. On other
    architectures this does nothing.
    """

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        if not binding.get_process_triple().startswith("x86_64"):
            return args[1]
        mode = cgutils.alloca_once(builder, args[0].type)
        function_type = ir.FunctionType(ir.VoidType(), [mode.type])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.sse.stmxcsr"), [mode])
        old_mode = builder.load(mode)
        builder.store(builder.or_(builder.and_(old_mode, args[0]), args[1]), mode)
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.sse.ldmxcsr"), [mode])
        return old_mode

    return types.int32(types.int32, types.int32), emit
