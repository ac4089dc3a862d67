"""Calls the built-in kernels, with as much of PyTorch as their module uses."""

import ctypes
import importlib
import os
import struct
import sys
from collections.abc import Callable
from types import SimpleNamespace as Namespace
from typing import Any

driver = ctypes.CDLL(os.environ["CUPROBE_DRIVER"])
context, stream = ctypes.c_void_p(), ctypes.c_void_p()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert driver.cuCtxSetCurrent(context) == driver.cuStreamCreate(ctypes.byref(stream), 1) == 0


def tensor(values: list[float], *shape: int, dtype: str = "torch.float32") -> Any:
    address, data = ctypes.c_void_p(), (ctypes.c_float * len(values))(*values)
    size = ctypes.c_size_t(ctypes.sizeof(data))
    assert driver.cuMemAlloc_v2(ctypes.byref(address), size) == 0
    assert driver.cuMemcpyHtoDAsync_v2(address, data, size, stream) == 0

    def tolist() -> list[float]:
        assert driver.cuMemcpyDtoHAsync_v2(data, address, size, stream) == 0
        assert driver.cuStreamSynchronize(stream) == 0
        return list(data)

    return Namespace(
        is_cuda=True, dtype=dtype, shape=shape, device=Namespace(index=0), tolist=tolist,
        is_contiguous=lambda: True, data_ptr=lambda: address.value, numel=lambda: len(values),
        dim=lambda: len(shape), element_size=lambda: 4,
    )


def refusal(call: Callable[[], None]) -> str:
    try:
        call()
    except (TypeError, ValueError) as error:
        return str(error)
    return "it ran"


cuda = Namespace(
    current_stream=lambda device: Namespace(cuda_stream=stream.value),
    get_device_capability=lambda device: (8, 0),
    is_current_stream_capturing=lambda: False,
)
torch: Any = Namespace(cuda=cuda, is_tensor=lambda it: isinstance(it, Namespace))
sys.modules["torch"] = torch
kernels = importlib.import_module("kernels")

x, y, total = tensor([1, 2, 3, 4, 5, 6], 2, 3), tensor([0] * 6, 3, 2), tensor([0], 1)
kernels.safe_transpose(y, x, grid=1, block=(16, 16))
assert y.tolist() == [1, 4, 2, 5, 3, 6]
kernels.safe_dot(total, x, x, grid=1, block=32)
assert total.tolist() == [91]
kernels.scale(y, x, 0.5, 6, grid=1, block=32)
assert y.tolist() == [0.5, 1, 1.5, 2, 2.5, 3]

halves = tensor([0], 1, dtype="torch.float16")
for arguments, words in [
    ((y, x), "safe_add(out, a, b, grid=, block=) was given 2 arguments"),
    ((y, x, halves), "safe_add: b: must hold float32, and holds torch.float16"),
    ((y, x, [1.0]), "safe_add: b: must be a contiguous tensor on a GPU"),
    ((y, x, y), "safe_add: out and b overlap, and one of them is written"),
]:
    assert refusal(lambda: kernels.safe_add(*arguments, grid=1, block=1)) == words, words
assert "positive numbers" in refusal(lambda: kernels.safe_add(y, x, x, grid=0, block=1))
endless, wide = (2**30, 2**15, 2**7), tensor([0], 1, 2**31)
assert "2**52 blocks" in refusal(lambda: kernels.safe_add(y, x, x, grid=endless, block=1))
assert "2**31 columns" in refusal(lambda: kernels.safe_transpose(wide, x, grid=1, block=256))
assert "scale: n: " in refusal(lambda: kernels.scale(y, x, 0.5, -1, grid=1, block=1))

# The simulator gives this function only by its address.
encode = ctypes.c_void_p()
flags = ctypes.c_uint64()
assert driver.cuGetProcAddress(b"cuTensorMapEncodeTiled", ctypes.byref(encode), 12000, flags) == 0
kernels._driver().cuTensorMapEncodeTiled = ctypes.CFUNCTYPE(ctypes.c_int)(encode.value)
torch.uint8 = "torch.uint8"
torch.frombuffer = lambda data, dtype: Namespace(
    pin_memory=lambda: Namespace(to=lambda device, non_blocking: struct.unpack("32Q", data))
)
stack = tensor([0] * 24, 3, 2, 4)
maps = kernels.tensor_maps(kernels.Tiling(stack, (8, 32)), kernels.Tiling(stack, (1, 4), False))
# Its maps hold the address, an element's bytes, the size, the tile, the swizzle and the matrices.
assert maps[1:9] == (stack.data_ptr(), 4, 2, 4, 8, 32, 1, 3)
assert maps[17:25] == (stack.data_ptr(), 4, 2, 4, 1, 4, 0, 3)
assert not kernels._CAPTURED_MAPS
cuda.is_current_stream_capturing = lambda: True
kernels.tensor_maps(*[kernels.Tiling(stack, (8, 32))] * 2)
assert len(kernels._CAPTURED_MAPS) == 1
assert "128 bytes" in refusal(lambda: kernels.tensor_maps(kernels.Tiling(stack, (8, 4))))
assert "16n bytes" in refusal(lambda: kernels.tensor_maps(kernels.Tiling(x, (8, 32))))
