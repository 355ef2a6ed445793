"""Compiles a CPU kernel, and runs it on torch's own threads so that two pools never compete."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch

from allspark_agents.providers.engine.kernels.simd import LANES

ELEMENTS = {torch.float32: np.float32(0), torch.bfloat16: np.uint16(0)}
_SIGNATURE = "void(CPointer(int64))"


@cache
def compiled(loop: Callable[..., Any], layout: str, dtype: torch.dtype) -> Callable[..., None]:
    """The result takes whether to use every thread, then arguments as `struct` reads `layout`."""
    body = loop(ELEMENTS[dtype])
    body.__qualname__ = f"{loop.__name__}_{dtype.itemsize}x{LANES}"  # names it in Numba's cache
    try:
        kernel: Any = numba.cfunc(_SIGNATURE, cache=True, error_model="numpy")(body)
    except RuntimeError:  # there is nowhere to write the cache
        kernel = numba.cfunc(_SIGNATURE, error_model="numpy")(body)
    alone = ctypes.PYFUNCTYPE(None, ctypes.c_char_p)(kernel.address)
    pack, together = struct.Struct(f"q{layout}").pack, _open_mp()

    def run(parallel: bool, *arguments: float) -> None:
        # The packed bytes are new and ours alone, so the kernel may count in them.
        if parallel and together:
            together(kernel.address, pack(0, *arguments), torch.get_num_threads(), 0)
        else:
            alone(pack(0, *arguments))

    return run


def _open_mp() -> Any:
    """The entry to a parallel region, in whichever OpenMP library torch has loaded."""
    start = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if start:
        start.argtypes = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint)
        start.restype = None
    return start
