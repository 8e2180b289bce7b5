"""Numba's compiler, less the work that kernels do not need. Every user waits for it once.

Its time goes by the number of LLVM instructions, and by how often each is optimized. Nothing here changes what a kernel
computes. `jit.py` uses it only on the releases of Numba that it has been tested on.
"""

from functools import cache, reduce
from typing import Any

from numba import types
from numba.core import compiler, compiler_machinery
from numba.core.cgutils import alloca_once_value
from numba.core.codegen import JITCodeLibrary
from numba.core.ir_utils import find_callname, get_definition, guard
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes


class _Lowering(Lower):
    """Writes loops over ranges, and the indexing of contiguous arrays, in under half of the instructions."""

    def delvar(self, name: str) -> None:
        if self.context.enable_nrt:
            super().delvar(name)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        builder = self.builder
        if expr.op == "iternext" and isinstance(self.typeof(expr.value.name), types.RangeIteratorType):
            at, left, step = (self._field(expr.value, name) for name in ("iter", "count", "step"))
            value, count = builder.load(at), builder.load(left)
            builder.store(builder.add(value, step), at)
            builder.store(builder.sub(count, count.type(1), flags=["nsw"]), left)
            return self._struct(resty, first=value, second=builder.icmp_signed(">", count, count.type(0)))
        if expr.op == "getiter" and isinstance(resty, types.RangeIteratorType):
            call = guard(get_definition, self.func_ir, expr.value)
            is_range = guard(find_callname, self.func_ir, call) == ("range", "builtins")
            if is_range and len(call.args) < 3 and not call.vararg:
                start, stop = self._field(expr.value, "start"), self._field(expr.value, "stop")
                at, left = (alloca_once_value(builder, own) for own in (start, builder.sub(stop, start)))
                return self._struct(resty, iter=at, count=left, stop=stop, step=stop.type(1))
        return super().lower_expr(resty, expr)

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if not self._is_plain(value, index):
            return super().lower_getitem(resty, expr, value, index, signature)
        address, shape = self._locate(value, index)
        context, builder, kind = self.context, self.builder, signature.return_type
        item = self._view(value, kind, address, shape) if shape else context.unpack_value(builder, kind, address)
        return context.cast(builder, item, kind, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        kind = signature.args[2]
        if self._is_plain(target, index) and kind == signature.args[0].dtype:
            address, shape = self._locate(target, index)
            if not shape:
                item = self.context.cast(self.builder, self.loadvar(value.name), self.typeof(value.name), kind)
                return self.context.pack_value(self.builder, kind, item, address)
        return super().lower_setitem(target, index, value, signature)

    def _is_plain(self, array: Any, index: Any) -> bool:
        """Whether the index is of whole numbers, or is one slice without a step."""
        kind, index_kind = self.typeof(array.name), self.typeof(index.name)
        if self.context.enable_nrt or self.context.enable_boundscheck or type(kind) is not types.Array:
            return False
        parts = getattr(index_kind, "types", [index_kind])
        is_simple = index_kind == types.slice2_type or all(isinstance(part, types.Integer) for part in parts)
        return bool(is_simple and kind.layout == "C" and kind.aligned)

    def _field(self, variable: Any, name: str) -> Any:
        model = self.context.data_model_manager[self.typeof(variable.name)]
        return model.get(self.builder, self.loadvar(variable.name), name)

    def _struct(self, kind: Any, **fields: Any) -> Any:
        model = self.context.data_model_manager[kind]
        struct = model.get_value_type()(None)
        for name, field in fields.items():
            struct = model.set(self.builder, struct, field, name)
        return struct

    def _locate(self, array: Any, index: Any) -> tuple[Any, list[Any]]:
        """The address of array[index], and its shape."""
        builder, kind, sizes = self.builder, self.typeof(index.name), self._field(array, "shape")
        shape, zero = [builder.extract_value(sizes, axis) for axis in range(sizes.type.count)], sizes.type.element(0)

        def from_either_end(position: Any, size: Any) -> Any:
            return builder.select(builder.icmp_signed("<", position, zero), builder.add(position, size), position)

        def within(position: Any, low: Any) -> Any:
            position = builder.select(builder.icmp_signed(">", position, shape[0]), shape[0], position)
            return builder.select(builder.icmp_signed("<", position, low), low, position)

        if kind == types.slice2_type:
            start = within(from_either_end(self._field(index, "start"), shape[0]), zero)
            stop = within(from_either_end(self._field(index, "stop"), shape[0]), start)
            positions, rest = [start], [builder.sub(stop, start), *shape[1:]]
        else:
            given, is_tuple, positions = self.loadvar(index.name), isinstance(kind, types.BaseTuple), []
            for axis, part in enumerate(kind.types if is_tuple else [kind]):
                position = builder.extract_value(given, axis) if is_tuple else given
                position = self.context.cast(builder, position, part, types.intp)
                positions.append(from_either_end(position, shape[axis]) if part.signed else position)
            rest = shape[len(positions) :]
        # Each axis has a term of its own, which LLVM can move out of the loops over the others.
        terms = [reduce(builder.mul, [*shape[axis + 1 :], position]) for axis, position in enumerate(positions)]
        return builder.gep(self._field(array, "data"), [reduce(builder.add, terms)]), rest

    def _view(self, array: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
        builder, steps, axes = self.builder, self._field(array, "strides"), types.UniTuple(types.intp, len(shape))
        strides = [builder.extract_value(steps, axis) for axis in range(steps.type.count)[-len(shape) :]]
        return self._struct(
            kind,
            itemsize=self._field(array, "itemsize"),
            nitems=reduce(builder.mul, shape),
            data=address,
            shape=self.context.make_tuple(builder, axes, shape),
            strides=self.context.make_tuple(builder, axes, strides),
        )


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(NativeLowering):
    _name = "winnable_lowering"
    lowering_class = _Lowering


class _Typing:
    """Numba's typing context, with a memory. Inference asks the same questions on each of its several passes."""

    def __init__(self, context: Any) -> None:
        self._context, self.resolve_setitem = context, cache(context.resolve_setitem)
        self._resolve_call = cache(lambda callee, args, named: context.resolve_function_type(callee, args, dict(named)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, callee: Any, args: Any, named: Any) -> Any:
        return self._resolve_call(callee, tuple(args), tuple(dict(named).items()))


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """The passes over the finished kernel would repeat those that Numba runs here."""
        module.data_layout = self.codegen._data_layout


class _InnerLibrary(_Library):
    """Holds instructions for callers to link in. Numba would also make machine code of them, which nothing runs."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class Compiler(compiler.Compiler):
    library_class = _Library

    def define_pipelines(self) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        self.state.typingctx = _Typing(self.state.typingctx)
        (pipeline,) = super().define_pipelines()
        # These two rewrite comprehensions and array expressions, which a kernel that makes no array cannot have.
        idle = () if self.state.flags.nrt else (InlineClosureLikes, NopythonRewrites)
        steps = [(step, name) for step, name in pipeline.passes if step not in idle]
        pipeline.passes = [(_LoweringPass if step is NativeLowering else step, name) for step, name in steps]
        pipeline.finalize()
        return [pipeline]


class InnerCompiler(Compiler):
    """For kernels that only other kernels call."""

    library_class = _InnerLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = True
        compiled = super().compile_extra(function)
        # Callers find the code by its entry point, which must be a built-in function, though it is never called.
        entry_point = object().__sizeof__
        compiled.target_context.insert_user_function(entry_point, compiled.fndesc, [compiled.library])
        return compiled._replace(entry_point=entry_point)
