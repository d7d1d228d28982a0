"""A compiler for helpers that are only ever inlined, which stops at LLVM IR.

Numba would optimize each helper, and generate its machine code, again at every level of nesting.
"""

from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    @property
    def codegen(self) -> Any:
        """Without machine code there is no address at which to store an environment."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        """The kernel that links this library optimizes it."""

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class LinkOnlyCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        generator = self.state.targetctx.codegen()
        self.state.library = _LinkOnlyLibrary(generator, function.__qualname__)
        return super().compile_extra(function)
