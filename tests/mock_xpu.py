"""A stand-in for `torch.xpu` in a build of PyTorch that has none. Its streams and memory are SYCL's own.

A stream is an in-order `sycl::queue`, and a tensor is PyTorch's CPU tensor over a USM allocation, of a class that says
it is on `xpu`. Both ordinals are one SYCL device. On SYCL's CPU device the host can read every allocation.
"""

import contextlib
import ctypes
import functools
import importlib.util
import threading
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import torch

from tilewright.runtime.xpu import pytorch

_IN_ORDER_AND_TIMED = 3


@functools.cache
def dpctl_path():
    return str(Path(importlib.util.find_spec("dpctl").origin).with_name("libDPCTLSyclInterface.so"))


def dpctl(name, *arguments, result=c_void_p):
    function = ctypes.CDLL(dpctl_path())[f"DPCTL{name}"]
    function.restype = result
    return function(*(c_void_p(each) if type(each) is int else each for each in arguments))


def find_device(selector):
    return dpctl("Device_CreateFromSelector", dpctl("FilterSelector_Create", c_char_p(selector.encode())))


class Tensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device = property(lambda self: torch.device("xpu", self.ordinal))


class Stream:
    def __init__(self, machine, ordinal):
        self.machine, self.ordinal, self.waits = machine, ordinal, 0
        self.sycl_queue = dpctl("Queue_CreateForDevice", machine.device, None, c_int(_IN_ORDER_AND_TIMED))
        machine.streams.append(self)

    def synchronize(self):
        self.waits += 1
        dpctl("Queue_Wait", self.sycl_queue)
        if self.machine.fault:
            raise RuntimeError(self.machine.fault)


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self, stream):
        self.event = dpctl("Queue_SubmitBarrier", stream.sycl_queue)

    def elapsed_time(self, other):
        is_complete = [dpctl("Event_GetCommandExecutionStatus", e.event, result=c_int) == 3 for e in (self, other)]
        assert all(is_complete), "Both events must be completed before calculating elapsed time."
        start, end = (dpctl("Event_GetProfilingInfoEnd", each.event, result=c_uint64) for each in (self, other))
        return (end - start) / 1e6


class _Thread(threading.local):
    def __init__(self, streams):
        self.ordinal, self.streams = 0, list(streams)


class Machine:
    def __init__(self, device):
        self.device, self.streams, self.allocations = device, [], []
        self.fault, self.captured, self.free = "", None, 1 << 32
        self._current = _Thread([Stream(self, 0), Stream(self, 1)])

    def plug_in(self, set_attribute=setattr):
        answers = {
            "init": lambda: None,
            "is_initialized": lambda: True,
            "device_count": lambda: 2,
            "current_device": lambda: self._current.ordinal,
            "device": self.on_device,
            "current_stream": self.current_stream,
            "stream": self.on_stream,
            "Stream": lambda device=0: Stream(self, device),
            "Event": Event,
            "synchronize": self.synchronize,
            "is_current_stream_capturing": lambda: self.current_stream() is self.captured,
            "mem_get_info": lambda device: (self.free, 1 << 32),
            "empty_cache": lambda: None,
            "get_device_capability": lambda device: {"gpu_eu_count": 160, "memory_bus_width": 192},
        }
        for name, answer in answers.items():
            assert hasattr(torch.xpu, name)
            set_attribute(torch.xpu, name, answer)
        set_attribute(torch._C, "_xpu_getCurrentRawStream", lambda ordinal: self._current.streams[ordinal].sycl_queue)
        set_attribute(torch.version, "xpu", "20260000")
        set_attribute(pytorch, "linked_library", dpctl_path)

    def current_stream(self, device=None):
        return self._current.streams[self._current.ordinal if device is None else device]

    @contextlib.contextmanager
    def on_device(self, ordinal):
        before, self._current.ordinal = self._current.ordinal, ordinal
        try:
            yield
        finally:
            self._current.ordinal = before

    @contextlib.contextmanager
    def on_stream(self, stream):
        streams = self._current.streams
        before, streams[stream.ordinal] = streams[stream.ordinal], stream
        try:
            yield
        finally:
            streams[stream.ordinal] = before

    def synchronize(self, device=None):
        for stream in self.streams:
            if device in (None, stream.ordinal):
                stream.synchronize()

    def allocate(self, size, kind="device"):
        self.allocations.append(dpctl(f"malloc_{kind}", c_size_t(size), self.streams[0].sycl_queue))
        return self.allocations[-1]

    def empty(self, count, dtype=torch.float32, kind="device"):
        """A plain tensor in USM."""
        size = count * dtype.itemsize
        return torch.frombuffer((ctypes.c_char * size).from_address(self.allocate(size, kind)), dtype=dtype)

    def plain(self, values, dtype=None, kind="device"):
        values = torch.as_tensor(values, dtype=dtype)
        return self.empty(values.numel(), values.dtype, kind).view(values.shape).copy_(values)

    def tensor(self, values, dtype=None, ordinal=0):
        return as_xpu(self.plain(values, dtype), ordinal)

    def read(self, tensor):
        self.synchronize()
        return tensor.tolist()

    def close(self):
        for stream in self.streams:
            dpctl("Queue_Wait", stream.sycl_queue)
        for address in self.allocations:
            dpctl("free_with_queue", address, self.streams[0].sycl_queue)


def as_xpu(tensor, ordinal=0):
    tensor = tensor.as_subclass(Tensor)
    tensor.ordinal = ordinal
    return tensor


def bare(address, dtype=torch.float32, **attributes):
    """An object that tells no more than its address."""
    return type("Bare", (), {"dtype": dtype, "data_ptr": lambda self: address, **attributes})()
