"""Two machine instructions that Numba does not emit by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def _add_four(_typing: Any, array: Any, _index: Any, _values: Any) -> Any:
    """array.flat[index : index + 4] += values, as one vector addition on a contiguous float64 array."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(ir.DoubleType(), 4)
        vector = ir.Constant(vector_type, None)
        for lane in range(4):
            vector = builder.insert_element(vector, builder.extract_value(arguments[2], lane), ir.IntType(32)(lane))
        address = builder.bitcast(_address(context, builder, array, *arguments[:2]), vector_type.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=8), vector), address, align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.UniTuple(types.float64, 4)), generate


@intrinsic
def _prefetch(_typing: Any, array: Any, _index: Any) -> Any:
    """Start loading array.flat[index] of a contiguous uint8 array into the cache."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address, flag = _address(context, builder, array, *arguments), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], signature)
        for_reading, keep_close, is_data = flag(0), flag(3), flag(1)
        builder.call(function, [address, for_reading, keep_close, is_data])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


add_four: Any = _add_four
prefetch: Any = _prefetch
