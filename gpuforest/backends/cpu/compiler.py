"""Numba's compiler, without the work that kernels do not need."""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba import types
from numba.core import codegen, compiler, typing
from numba.core.registry import cpu_target

from gpuforest.backends.cpu.simd import llvm_intrinsic

_UNUSED_PASSES = ("inline_closure_likes", "nopython_rewrites", "with_lifting", "inline_overloads", "inline_inlinables")
"""They rewrite closures, array expressions and context managers, and inline before type inference."""


def _define_extremum(replaces_first: Callable[[Any, Any], bool]) -> Any:
    def select_extremum(*operand_types: Any) -> Any:
        result_type = cpu_target.typing_context.unify_types(*map(types.unliteral, operand_types))
        comparison = typing.signature(types.boolean, result_type, result_type)

        def emit_ir(context: Any, builder: Any, *operands: Any) -> Any:
            result, *others = (
                context.cast(builder, *pair, result_type) for pair in zip(operands, operand_types, strict=True)
            )
            for other in others:
                result = builder.select(
                    context.get_function(replaces_first, comparison)(builder, (other, result)), other, result
                )
            return result

        return result_type, emit_ir

    return llvm_intrinsic(select_extremum)


_BUILTINS = {id(min): _define_extremum(operator.lt), id(max): _define_extremum(operator.gt)}
"""Numba would compile a function for each combination of operand types, and would not always inline it."""
_signatures: dict[tuple[Any, ...], Any] = {}


class _TypingContext:
    """A faster view of Numba's global context, which other libraries' functions keep using unchanged."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_value_type(self, value: Any) -> Any:
        return self._context.resolve_value_type(_BUILTINS.get(id(value), value))

    def resolve_function_type(self, function: Any, args: Any, keywords: Any) -> Any:
        """Numba would try every overload of an operator at each use, in each iteration of type inference."""
        if keywords or isinstance(function, types.Dispatcher):
            return self._context.resolve_function_type(function, args, keywords)
        if (key := (function, *args)) not in _signatures:
            _signatures[key] = self._context.resolve_function_type(function, args, keywords)
        return _signatures[key]


class KernelCompiler(compiler.CompilerBase):
    def __init__(self, typing_context: Any, *arguments: Any) -> None:
        super().__init__(_TypingContext(typing_context), *arguments)

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [entry for entry in pipeline.passes if entry[0].name() not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]


class _InlineLibrary(codegen.JITCodeLibrary):
    """Holds LLVM IR for kernels to link. Numba would optimize it and generate machine code at each level of calls."""

    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(ir_module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """Without machine code, there is no global variable to store the environment in."""
        return SimpleNamespace(set_env=lambda *_: None)


class InlineCompiler(KernelCompiler):
    def __init__(self, typing_context: Any, target_context: Any, _: None, *arguments: Any) -> None:
        super().__init__(typing_context, target_context, _InlineLibrary(target_context.codegen(), "inline"), *arguments)
