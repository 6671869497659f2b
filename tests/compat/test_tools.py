"""What stands in for `triton.tools`."""

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright.language as tl
from tilewright.compat import ragged
from tilewright.compat.mxfp import MXFP4Tensor, MXScaleTensor


def test_e2m1_rounds_as_ml_dtypes_does_and_packs():
    torch = pytest.importorskip("torch")
    values = torch.arange(-63, 63).view(6, 21) / 8
    encoded = MXFP4Tensor(values)
    expected = values.numpy().astype(ml_dtypes.float4_e2m1fn)
    assert (encoded.data.numpy() == expected.view(np.uint8)).all()
    assert (encoded.to(torch.float32).numpy() == expected.astype(np.float32)).all()
    for axis in (0, 1):
        assert torch.equal(encoded.unpack_packed_tensor(encoded.to_packed_tensor(axis), axis, (6, 21)), encoded.data)
    assert MXFP4Tensor(torch.tensor([0.5, -6, 1])).to_packed_tensor(0).tolist() == [0xF1, 0x02]
    assert MXFP4Tensor(size=2000).random().data.unique().tolist() == list(range(16))


def test_e8m0():
    torch = pytest.importorskip("torch")
    scales = MXScaleTensor(torch.tensor([1, 7.9, 2.0**-127, 2.0**127, 0, -1]))
    assert scales.data.tolist() == [127, 129, 0, 254, 255, 255]
    assert scales.to(torch.float32).nan_to_num(-1).tolist() == [1, 4, 2.0**-127, 2.0**127, -1, -1]
    assert MXScaleTensor(size=(500,)).random(0.5, 2).to(torch.float32).unique().tolist() == [0.5, 1, 2]


@pytest.mark.parametrize("target", ["interpret", "cpu", "sim:sm_80"], indirect=True)
def test_a_ragged_descriptor_keeps_to_its_slice(target):
    @tilewright.jit
    def move(source, out, start, size):
        block = ragged.load_ragged(source, start, size, [0, 0])
        ragged.store_ragged(out, 1, 3, [0, 0], block + 100)
        ragged.atomic_add_ragged(out, 4, 1, [0, 0], tl.full((4, 2), 7, tl.int32))

    source, out = np.arange(16, dtype=np.int32).reshape(8, 2), np.zeros((6, 2), np.int32)
    move[(1,)](*(ragged.create_ragged_descriptor(array, [4, 2]) for array in (source, out)), 3, 2)
    assert out.tolist() == [[0, 0], [106, 107], [108, 109], [100, 100], [7, 7], [0, 0]]
