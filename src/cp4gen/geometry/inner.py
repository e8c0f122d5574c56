"""Decorators for functions that only kernels call.

Without an entry point for Python they compile in about half the time.
"""

from cp4gen.core.compiled import kernel

inner = kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True)
fast_inner = kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True, fastmath=True)
