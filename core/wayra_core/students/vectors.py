"""Vectors and a few other operations for Numba, which has no names for the CPU's own.

Numba vectorizes a plain loop only after it has checked, at run time, that its arrays don't overlap,
and it keeps every partial result in memory. For rows as short as a student's that costs more than
the arithmetic. A vector here is a value of `WIDTH` numbers that stays in registers. It is LLVM's
generic vector type, which becomes AVX-512, AVX2, SSE or NEON instructions, as the machine has them.

Nothing here checks bounds. A matrix must be contiguous, and have `WIDTH` columns.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from wayra_core.students.format import WIDTH

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_SHORTS = ir.VectorType(ir.IntType(16), WIDTH)
_BYTES = ir.VectorType(ir.IntType(8), WIDTH)
_INT32 = ir.IntType(32)
_FUSED = ("contract",)
"""This flag lets LLVM join a product and a sum into one instruction."""


class _VectorType(types.Type):
    """Numba's name for one of LLVM's vector types."""

    def __init__(self, llvm_type: ir.VectorType) -> None:
        self.llvm_type = llvm_type
        super().__init__(str(llvm_type))


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba that a vector is a plain value, as a number is."""

    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


_floats = _VectorType(_FLOATS)
_shorts = _VectorType(_SHORTS)


def _operation(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make an operation that kernels can call. Numba calls that an intrinsic.

    `define` gets Numba's context and the types of the operation's arguments. It returns the
    operation's signature, and a function that generates its LLVM instructions.
    """
    return cast(Callable[..., Any], intrinsic(define))


def _address(context: Any, builder: Any, signature: Any, values: Any, item_type: Any) -> Any:
    """Point to an item of an array, given an intrinsic's first two arguments: array and index."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(array.data, item_type.as_pointer()), [index])


@_operation
def zeros(_: Any) -> Any:
    """Return a vector of float zeros."""
    return _floats(), lambda *_: ir.Constant(_FLOATS, None)


@_operation
def load(_: Any, matrix: Any, row: Any) -> Any:
    """Return a row of a float32 matrix."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, _FLOATS), align=1)

    return _floats(matrix, row), generate


@_operation
def load_int8(_: Any, matrix: Any, row: Any) -> Any:
    """Return a row of an int8 matrix as int16, so that many rows can be added without overflow."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        row = builder.load(_address(context, builder, signature, values, _BYTES), align=1)
        return builder.sext(row, _SHORTS)

    return _shorts(matrix, row), generate


@_operation
def store(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    """Write a vector of floats into a row of a float32 matrix."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, _FLOATS), align=1)

    return types.void(matrix, row, _floats), generate


@_operation
def add(_: Any, one: Any, other: Any) -> Any:
    """Add two vectors of floats, or two of int16."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.fadd(*values, flags=_FUSED) if one == _floats else builder.add(*values)

    return one(one, one), generate


@_operation
def multiply(_: Any, one: Any, other: Any) -> Any:
    """Multiply two vectors of floats, number by number."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.fmul(*values, flags=_FUSED)

    return _floats(_floats, _floats), generate


@_operation
def filled(_: Any, number: Any) -> Any:
    """Return a vector that has this float32 in every place."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        first = builder.insert_element(ir.Constant(_FLOATS, None), values[0], _INT32(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, WIDTH), None))

    return _floats(types.float32), generate


@_operation
def to_floats(_: Any, vector: Any) -> Any:
    """Convert a vector of int16."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.sitofp(values[0], _FLOATS)

    return _floats(_shorts), generate


@_operation
def relu(_: Any, vector: Any) -> Any:
    """Replace a vector's negative floats with zeros."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        zero = ir.Constant(_FLOATS, None)
        return builder.select(builder.fcmp_ordered(">", values[0], zero), values[0], zero)

    return _floats(_floats), generate


@_operation
def prefetch(_: Any, matrix: Any, row: Any) -> Any:
    """Ask the CPU to bring a row of an int8 matrix into its cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, _BYTES)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading, into_every_level, as_data = _INT32(0), _INT32(3), _INT32(1)
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        builder.call(function, [pointer, for_reading, into_every_level, as_data])

    return types.void(matrix, row), generate


@_operation
def eight_bytes(_: Any, data: Any, start: Any) -> Any:
    """Read `data[start : start + 8]` as one little-endian uint64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, ir.IntType(8))
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, start), generate


@_operation
def bit_length(_: Any, number: Any) -> Any:
    """Return what `int.bit_length` does, for a uint64."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        zero_is_undefined = cgutils.false_bit
        return builder.sub(ir.IntType(64)(64), builder.ctlz(values[0], zero_is_undefined))

    return types.uint64(types.uint64), generate
