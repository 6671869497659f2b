"""What people would run on a CPU in place of a kernel: PyTorch, torch.compile, NumPy's BLAS and Numba."""

import math

import numba
import numpy as np
import torch
from numba import prange

NAMES = ("PyTorch", "torch.compile", "NumPy", "Numba")

parallel = numba.njit(parallel=True, fastmath=True, error_model="numpy")
ZERO, ONE = np.float32(0), np.float32(1)


def peer_call(peer, name, work):
    """A call that gives the workload's result, or None where the peer has no way to."""
    if peer == "PyTorch":
        return lambda: work.peer(*work.inputs)
    if peer == "torch.compile":
        torch.compiler.reset()
        compiled = torch.compile(lambda *inputs: work.peer(*inputs), dynamic=False)
        return lambda: compiled(*work.inputs)
    function = (_NUMPY if peer == "NumPy" else _NUMBA).get(name)
    if function is None or work.out.dtype != torch.float32:
        return None
    arrays = [tensor.numpy() for tensor in (*work.inputs, work.out)]

    def call():
        function(*arrays)
        return work.out

    return call


@parallel
def add(x, y, out):
    for i in prange(x.size):
        out[i] = x[i] + y[i]


@parallel
def swiglu(gate, up, out):
    for i in prange(gate.size):
        out[i] = gate[i] / (ONE + math.exp(-gate[i])) * up[i]


@numba.njit(fastmath=True)
def _peak(row):
    peak = row[0]
    for j in range(row.size):
        peak = max(peak, row[j])
    return peak


@parallel
def softmax(x, out):
    for i in prange(x.shape[0]):
        peak, total = _peak(x[i]), ZERO
        for j in range(x.shape[1]):
            out[i, j] = math.exp(x[i, j] - peak)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total


@parallel
def layer_norm(x, weight, bias, out):
    width = np.float32(x.shape[1])
    for i in prange(x.shape[0]):
        total, squares = ZERO, ZERO
        for j in range(x.shape[1]):
            total += x[i, j]
        mean = total / width
        for j in range(x.shape[1]):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = ONE / math.sqrt(squares / width + np.float32(1e-5))
        for j in range(x.shape[1]):
            out[i, j] = (x[i, j] - mean) * scale * weight[j] + bias[j]


@parallel
def cross_entropy(logits, target, out):
    for i in prange(logits.shape[0]):
        peak, total = _peak(logits[i]), ZERO
        for j in range(logits.shape[1]):
            total += math.exp(logits[i, j] - peak)
        out[i] = peak + math.log(total) - logits[i, target[i]]


@parallel
def cumsum(x, out):
    for i in prange(x.shape[0]):
        total = ZERO
        for j in range(x.shape[1]):
            total += x[i, j]
            out[i, j] = total


@parallel
def transpose(x, out):
    rows, columns = x.shape
    for band in prange((columns + 31) // 32):
        for top in range(0, rows, 32):
            for j in range(band * 32, min(band * 32 + 32, columns)):
                for i in range(top, min(top + 32, rows)):
                    out[j, i] = x[i, j]


_NUMBA = {f.__name__: f for f in (add, swiglu, softmax, layer_norm, cross_entropy, cumsum, transpose)}
_NUMPY = {"matmul": np.matmul, "matmul_linear": np.matmul}
