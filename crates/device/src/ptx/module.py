"""Rust kernels for PyTorch tensors. cuprobe's `python` verb writes this file.

    import kernels  # or whatever you have named this file
    kernels.NAME(*arguments, grid=BLOCKS, block=THREADS)

A kernel is queued on PyTorch's current stream. This needs only PyTorch and the NVIDIA driver.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import math
import operator
import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

torch: Any = importlib.import_module("torch")

# Each number of Rust: its code for `struct`, and PyTorch's types for arrays of it.
_NUMBERS = {
    "u8": ("B", "uint8"), "i8": ("b", "int8"), "u16": ("H", "uint16 int16"), "i16": ("h", "int16"),
    "u32": ("I", "uint32 int32"), "i32": ("i", "int32"), "u64": ("Q", "uint64 int64"),
    "i64": ("q", "int64"), "usize": ("Q", "uint64 int64"), "isize": ("q", "int64"),
    "f16": ("e", "float16"), "bf16": ("", "bfloat16"), "f32": ("f", "float32"),
    "f64": ("d", "float64"),
}


class _Parameter(NamedTuple):
    name: str
    # One of value, shared, slice, output, matrix and pointer.
    kind: str
    type: str
    # Of a value, or of an element of shared memory.
    bytes: int


class _Image(NamedTuple):
    capability: tuple[int, int]
    is_specific: bool
    oldest_driver: int
    text: str


@functools.cache
def _driver() -> ctypes.CDLL:
    usual = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
    return ctypes.CDLL(os.environ.get("CUPROBE_DRIVER") or usual)


def _call(function: str, *arguments: object) -> None:
    status = getattr(_driver(), function)(*arguments)
    if status != 0:
        name = ctypes.c_char_p()
        _driver().cuGetErrorName(status, ctypes.byref(name))
        raise RuntimeError(f"{function} failed with {(name.value or b'status').decode()} {status}")


def _handle(function: str, *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _call(function, ctypes.byref(handle), *arguments)
    return handle


@functools.cache
def _context(device: int) -> ctypes.c_void_p:
    return _handle("cuDevicePrimaryCtxRetain", device)


@contextlib.contextmanager
def _entered(device: int) -> Iterator[None]:
    """A thread that has not used this GPU yet has another context, or none."""
    previous = _handle("cuCtxGetCurrent")
    _call("cuCtxSetCurrent", _context(device))
    try:
        yield
    finally:
        _call("cuCtxSetCurrent", previous)


@functools.cache
def _module(device: int, image: _Image) -> ctypes.c_void_p:
    return _handle("cuModuleLoadDataEx", image.text.encode(), 0, None, None)


@functools.cache
def _function(device: int, name: str) -> ctypes.c_void_p:
    card = tuple(torch.cuda.get_device_capability(device))
    version = _handle("cuDriverGetVersion").value or 0
    for image in sorted(_IMAGES, reverse=True):
        fits = card == image.capability if image.is_specific else card >= image.capability
        if fits and version >= image.oldest_driver and f".entry {name}(" in image.text:
            return _handle("cuModuleGetFunction", _module(device, image), name.encode())
    raise RuntimeError(f"{name} has no target for compute capability {card} and this driver")


def _packed(parameter: _Parameter, value: Any) -> bytes:
    if parameter.type not in _NUMBERS:
        if not isinstance(value, bytes) or len(value) != parameter.bytes:
            raise TypeError(f"must be {parameter.bytes} bytes, as from struct.pack")
        return value
    if parameter.type == "bf16":
        bits = struct.unpack("I", struct.pack("f", value))[0]
        return struct.pack("H", (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return struct.pack(_NUMBERS[parameter.type][0], value)


def _array(parameter: _Parameter, tensor: Any) -> list[int]:
    """The address of a tensor, and the sizes that follow it."""
    if not torch.is_tensor(tensor) or not tensor.is_cuda or not tensor.is_contiguous():
        raise TypeError("must be a contiguous tensor on a GPU")
    if parameter.type in _NUMBERS:
        allowed = _NUMBERS[parameter.type][1].split()
        if str(tensor.dtype).removeprefix("torch.") not in allowed:
            raise TypeError(f"must hold {' or '.join(allowed)}, and holds {tensor.dtype}")
    elif parameter.kind != "pointer":
        raise TypeError(f"is an array of {parameter.type}, which PyTorch does not have")
    if parameter.kind == "pointer":
        return [tensor.data_ptr()]
    # An empty tensor may be at null, which a Rust slice never is.
    address, count = tensor.data_ptr() or 16, tensor.numel()
    if parameter.kind != "matrix":
        return [address, count]
    columns = (tensor.shape[-1] if tensor.dim() > 1 else 1) or 1
    if columns >= 2**31:
        raise TypeError("must have under 2**31 columns")
    return [address, count // columns, columns]


def _three(size: int | Sequence[int]) -> list[ctypes.c_uint]:
    sides = [operator.index(it) for it in (size if isinstance(size, Sequence) else [size])]
    if not 1 <= len(sides) <= 3 or not all(0 < side < 2**31 for side in sides):
        raise ValueError(f"a grid or a block is one to three positive numbers, and not {size}")
    if math.prod(sides) >= 2**52:
        raise ValueError(f"a grid must have under 2**52 blocks, and {size} has more")
    return [ctypes.c_uint(side) for side in (sides + [1, 1])[:3]]


class Tiling(NamedTuple):
    """A matrix, or a stack of them in three dimensions, and a tile's rows and columns."""

    tensor: Any
    tile: tuple[int, int]
    is_swizzled: bool = True


def _tensor_map(tiling: Tiling) -> bytes:
    tensor, (rows, columns), is_swizzled = tiling
    if not torch.is_tensor(tensor) or not tensor.is_cuda or not tensor.is_contiguous():
        raise TypeError("a tensor map needs a contiguous tensor on a GPU")
    rank, element, sides = tensor.dim(), tensor.element_size(), list(tensor.shape)[::-1]
    for holds, need in [
        (rank in (2, 3) and tensor.numel() > 0, "two or three dimensions, none of them empty"),
        (element in (1, 2, 4, 8), "elements of 1, 2, 4 or 8 bytes"),
        (tensor.data_ptr() % 16 == 0, "a tensor that is aligned to 16 bytes, as a clone is"),
        (all(it * element % 16 == 0 for it in sides[:1] + [columns]), "rows of 16n bytes"),
        (1 <= rows <= 256 and 1 <= columns <= 256, "a tile with sides of 1 to 256"),
        (not is_swizzled or columns * element == 128, "rows of 128 bytes in a swizzled tile"),
    ]:
        if not holds:
            raise ValueError(f"a tensor map of {sides[::-1]} in tiles of {tiling[1]} needs {need}")
    room = ctypes.create_string_buffer(128 + 64)
    start = ctypes.c_void_p((ctypes.addressof(room) + 63) // 64 * 64)
    wide, narrow = ctypes.c_uint64 * 3, ctypes.c_uint32 * 3
    unsigned_type, swizzle, promotion = {1: 0, 2: 1, 4: 2, 8: 4}[element], 3 * is_swizzled, 2
    with _entered(tensor.device.index):
        _call(
            "cuTensorMapEncodeTiled", start, unsigned_type, rank,
            ctypes.c_void_p(tensor.data_ptr()), wide(*sides),
            wide(sides[0] * element, sides[0] * sides[1] * element), narrow(columns, rows, 1),
            narrow(1, 1, 1), 0, swizzle, promotion, 0,
        )
    return ctypes.string_at(start, 128)


# A CUDA graph copies its maps from the host at each replay, so their memory must not be reused.
_CAPTURED_MAPS: list[Any] = []


def tensor_maps(first: Tiling, *others: Tiling) -> Any:
    """The argument for a `*const [TensorMap; N]`, copied to the GPU on the current stream.

    It holds only the tensors' addresses, so keep them until the kernel has been queued.
    """
    maps = bytearray(b"".join(_tensor_map(it) for it in (first, *others)))
    if any(it.tensor.device != first.tensor.device for it in others):
        raise ValueError("the tensors of one kernel's maps must be on one GPU")
    pinned = torch.frombuffer(maps, dtype=torch.uint8).pin_memory()
    if torch.cuda.is_current_stream_capturing():
        _CAPTURED_MAPS.append(pinned)
    return pinned.to(first.tensor.device, non_blocking=True)


class Kernel:
    """Call it with the kernel's arguments. A safe kernel gets the shared memory that it needs."""

    def __init__(self, name: str, shared: int, *parameters: tuple[str, str, str, int]) -> None:
        self._name, self._shared = name, shared
        self._parameters = [_Parameter(*it) for it in parameters]

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(it.name for it in self._parameters)}, grid=, block=)"

    def __call__(
        self,
        *arguments: Any,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared: int = 0,
    ) -> None:
        if len(arguments) != len(self._parameters):
            raise TypeError(f"{self!r} was given {len(arguments)} arguments")
        values: list[bytes] = []
        tensors: list[tuple[_Parameter, Any]] = []
        needed = self._shared
        for parameter, argument in zip(self._parameters, arguments):
            try:
                if parameter.kind == "shared":
                    values.append(struct.pack("Q", argument))
                    needed += (argument * parameter.bytes + 15) // 16 * 16
                elif parameter.kind == "value":
                    values.append(_packed(parameter, argument))
                else:
                    values += [struct.pack("Q", it) for it in _array(parameter, argument)]
                    tensors.append((parameter, argument))
            except (TypeError, OverflowError, struct.error) as error:
                raise TypeError(f"{self._name}: {parameter.name}: {error}") from None
        device, shared = self._device_of(tensors), min(max(shared, needed), 2**31 - 1)
        pointers = (ctypes.c_char_p * len(values))(*values)
        stream = ctypes.c_void_p(torch.cuda.current_stream(device).cuda_stream)
        with _entered(device):
            function = _function(device, self._name)
            if shared > 48 << 10:
                most_dynamic_shared_bytes = 8
                _call("cuFuncSetAttribute", function, most_dynamic_shared_bytes, shared)
            shape = _three(grid) + _three(block)
            _call("cuLaunchKernel", function, *shape, shared, stream, pointers, None)

    def _device_of(self, tensors: list[tuple[_Parameter, Any]]) -> int:
        """Also refuses an output of a safe kernel that overlaps another argument."""
        for position, (one, first) in enumerate(tensors):
            for other, second in tensors[:position]:
                both = f"{self._name}: {other.name} and {one.name}"
                if first.device != second.device:
                    raise ValueError(f"{both} are on different GPUs")
                start = max(it.data_ptr() for it in (first, second))
                end = min(it.data_ptr() + it.numel() * it.element_size() for it in (first, second))
                if start < end and {one.kind, other.kind} & {"output", "matrix"}:
                    raise ValueError(f"{both} overlap, and one of them is written")
        return int(tensors[0][1].device.index if tensors else torch.cuda.current_device())


_IMAGES: list[_Image] = []
