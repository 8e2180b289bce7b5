"""Machine instructions that Numba does not emit by itself. They can be called only from kernels.

A cell's four moments are one vector register, so that adding two cells is one instruction. No index is checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, models, register_model

_VECTOR = ir.VectorType(ir.DoubleType(), 4)
INT32, INT64 = ir.IntType(32), ir.IntType(64)


class _MomentsType(types.Type):
    """Four float64 in a register."""


@register_model(_MomentsType)
class _MomentsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_MOMENTS = _MomentsType("moments")


def instructions(typing: Callable[..., Any]) -> Any:
    """`typing` returns a signature, and a function that writes the LLVM instructions."""
    return intrinsic(typing)


def require_contiguous(*array_types: Any) -> None:
    """Checked when a kernel is compiled, since these instructions would silently misread any other array."""
    if any(array_type.layout != "C" for array_type in array_types):
        raise TypingError("These instructions need C-contiguous arrays.")


def write_vector(builder: Any, lanes: Any) -> Any:
    vector = ir.Constant(ir.VectorType(ir.DoubleType(), len(lanes)), None)
    for lane, value in enumerate(lanes):
        vector = builder.insert_element(vector, value, INT32(lane))
    return vector


@instructions
def pack(_typing: Any, _count: Any, _weight: Any, _sum: Any, _squares: Any) -> Any:
    return _MOMENTS(*[types.float64] * 4), lambda _context, builder, _signature, lanes: write_vector(builder, lanes)


@instructions
def plus(_typing: Any, first: Any, second: Any) -> Any:
    return _MOMENTS(first, second), lambda _context, builder, _signature, arguments: builder.fadd(*arguments)


@instructions
def minus(_typing: Any, first: Any, second: Any) -> Any:
    return _MOMENTS(first, second), lambda _context, builder, _signature, arguments: builder.fsub(*arguments)


def _cell(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    position = builder.add(builder.mul(arguments[1], builder.extract_value(array.shape, 1)), arguments[2])
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [position])


@instructions
def load(_typing: Any, sums: Any, _group: Any, _cell_index: Any) -> Any:
    """sums[group, cell] of a contiguous array of the shape (groups, cells, 4), or of any with 32 bytes to a cell."""
    require_contiguous(sums)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_cell(context, builder, signature, arguments), align=1)

    return _MOMENTS(sums, types.intp, types.intp), generate


@instructions
def store(_typing: Any, sums: Any, _group: Any, _cell_index: Any, moments: Any) -> Any:
    """sums[group, cell] = moments."""
    require_contiguous(sums)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _cell(context, builder, signature, arguments), align=8)

    return types.void(sums, types.intp, types.intp, moments), generate


@instructions
def bit_of(_typing: Any, bitsets: Any, _row: Any, _bit: Any) -> Any:
    """One bit of a row of a contiguous array of the shape (rows, 32) bytes, lowest bit first."""
    require_contiguous(bitsets)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        _, row, bit = arguments
        words = builder.bitcast(context.make_array(bitsets)(context, builder, arguments[0]).data, INT64.as_pointer())
        position = builder.add(builder.shl(row, INT64(2)), builder.lshr(bit, INT64(6)))
        bits = builder.load(builder.gep(words, [position]), align=1)
        return builder.and_(builder.lshr(bits, builder.and_(bit, INT64(63))), INT64(1))

    return types.uint64(bitsets, types.uint64, types.uint64), generate


@instructions
def count_below(_typing: Any, values: Any, _row: Any, _limit: Any) -> Any:
    """(values[row] < limit).sum() for a contiguous float64 array of the shape (rows, 16), in a few instructions."""
    require_contiguous(values)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        row_type, data = (
            ir.VectorType(ir.DoubleType(), 16),
            context.make_array(values)(context, builder, arguments[0]).data,
        )
        row = builder.load(builder.gep(builder.bitcast(data, row_type.as_pointer()), [arguments[1]]), align=8)
        is_below = builder.fcmp_ordered("<", row, write_vector(builder, [arguments[2]] * 16))
        return builder.ctpop(builder.zext(builder.bitcast(is_below, ir.IntType(16)), INT64))

    return types.intp(values, types.intp, types.float64), generate


@instructions
def keep_loops_plain(_typing: Any) -> Any:
    """Stop LLVM from unrolling and vectorizing this function's loops.

    On loops over two arms, the checks that it would add cost more than they save, and compiling them is slow.
    """
    return types.void(), lambda _context, builder, _signature, _arguments: builder.function.attributes.add("optsize")


@instructions
def call_at(_typing: Any, _address: Any, arguments: Any) -> Any:
    """Call the kernel at an address with a tuple of exactly the types that it was compiled for."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        function_type = context.call_conv.get_function_type(types.void, arguments.types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        unpacked = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        context.call_conv.call_function(builder, function, types.void, arguments.types, unpacked)

    return types.void(types.intp, arguments), generate
