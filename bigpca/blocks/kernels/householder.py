"""LAPACK's recursive QR factorisation, called so that it releases the GIL.

It is over twice as fast on tall blocks as the routine that NumPy uses, and SciPy's own wrapper holds the GIL.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack

_PANEL = 32


def _routine(name: str, arguments: int) -> tuple[Any, Any]:
    """The function that SciPy exports to Cython, and the type of its integers."""
    capsule, python = cython_lapack.__pyx_capi__[name], ctypes.pythonapi
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", python))(capsule)
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", python))
    integer = ctypes.c_int if signature.startswith(b"void (int *") else ctypes.c_int64
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address(capsule, signature)), integer


_dgeqrt, _Integer = _routine("dgeqrt", 9)


def stacked_r_factor(*parts: np.ndarray) -> np.ndarray:
    """R of the QR factorisation of `parts` stacked, so that RᵀR is the sum of their Gram matrices."""
    stack = np.empty((sum(len(part) for part in parts), parts[0].shape[1]), order="F")
    np.concatenate(parts, out=stack)
    height, width = stack.shape
    panel = min(_PANEL, height, width)
    reflectors, work = np.empty((2, panel * width))
    m, n, nb, info = (ctypes.byref(_Integer(value)) for value in (height, width, panel, 0))
    _dgeqrt(m, n, nb, stack.ctypes.data, m, reflectors.ctypes.data, nb, work.ctypes.data, info)
    return np.triu(stack[:width])
