"""Spares Numba the work that it repeats when it compiles nested functions.

Numba optimises each function together with all that it calls, and makes machine code of them, so a helper five calls
deep goes through both six times. Here a large helper is optimised once, and only kernels become machine code.

This overrides private methods of Numba's, so any release but those in `_TESTED` compiles in its own way.
"""

import gc
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.targetconfig import ConfigStack

_TESTED = [(0, 68, 1)]
_NEVER_INLINED = 600  # lines of optimised IR, several times what LLVM would inline


class _KernelLibrary(JITCodeLibrary):
    """Links large helpers in after its own code has been optimised."""

    is_inlined = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.large_helpers: list[_HelperLibrary] = []

    def add_linking_library(self, library: Any) -> None:
        if isinstance(library, _HelperLibrary) and library.is_large:
            self.large_helpers.append(library)
        else:
            super().add_linking_library(library)

    def _optimize_functions(self, module: Any) -> None:
        # Numba would build a pipeline of passes for each declaration too.
        module.data_layout = self.codegen._data_layout
        definitions = [function for function in module.functions if not function.is_declaration]
        super()._optimize_functions(SimpleNamespace(functions=definitions))

    def _optimize_final_module(self) -> None:
        # An inlined helper waits for its caller's constants. A loop that was unrolled without them stays as it is.
        if not self.is_inlined:
            super()._optimize_final_module()
        for library in dict.fromkeys(self.large_helpers):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)


class _HelperLibrary(_KernelLibrary):
    """Keeps its code as IR, for its callers to link."""

    is_large = False

    def _finalize_final_module(self) -> None:
        self._finalized = True
        lines = str(self._get_module_for_linking()).splitlines()
        self.is_large = not self.is_inlined and len(lines) > _NEVER_INLINED
        # Numba goes on to set the variable that holds the function's environment, so that much is loaded.
        self._final_module = llvm.parse_assembly("\n".join(line for line in lines if line.startswith("@_ZN08NumbaEnv")))
        super()._finalize_final_module()


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(function.__qualname__)
        self.state.library.enable_object_caching()
        # Collections, which walk all of torch's objects again and again, would take a tenth of the time.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()

    def define_pipelines(self) -> Any:
        # A function is compiled again for each set of its callers' options. These concern only calls from Python.
        options = ConfigStack().top()
        options.release_gil = False
        options.no_cpython_wrapper = True
        return super().define_pipelines()

    def library(self, name: str) -> _KernelLibrary:
        return _KernelLibrary(self.state.targetctx.codegen(), name)


class _HelperCompiler(_KernelCompiler):
    def library(self, name: str) -> _KernelLibrary:
        library = _HelperLibrary(self.state.targetctx.codegen(), name)
        library.is_inlined = self.state.flags.forceinline
        return library


KERNEL_COMPILER, HELPER_COMPILER = (
    (_KernelCompiler, _HelperCompiler) if numba.version_info.full in _TESTED else (Compiler, Compiler)
)
