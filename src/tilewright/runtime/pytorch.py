"""What PyTorch means by a tensor, and by the state of a thread. It is never imported here, only found."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tilewright.errors import LaunchError, Location
from tilewright.runtime.route import Route

_AS_OPERATOR = "launch the kernel inside a torch.library.custom_op"
TRIED_VERSION = "2.13"  # whose compiler's internals are known


class Pretence:
    """What a launch asks of the pretended GPU (`compat/cuda`). These are its answers until PyTorch is imported."""

    def is_believed(self) -> bool:
        """Whether the code that is running on this thread is told of the GPU."""
        return True

    def is_own(self, target: Any) -> bool:
        """Whether this `GPUTarget` describes the pretended GPU."""
        return False

    def is_capturing(self) -> bool:
        """Whether launches are being recorded in a graph, and not run."""
        return False

    def check(self, tensor: Any) -> None:
        """Refuse a tensor that the GPU could not reach."""


pretence: Pretence | None = None


def imported_torch() -> Any:
    """PyTorch, once the program has imported it; else None."""
    torch = sys.modules.get("torch")
    is_loading = getattr(getattr(torch, "__spec__", None), "_initializing", False)  # perhaps on another thread
    return torch if hasattr(torch, "_C") and not is_loading else None


def memory_kind(device_type: str) -> str:
    """What a `torch.device`'s type stands for. Builds for ROCm call AMD's GPUs `cuda`."""
    if pretence and device_type == "cuda":
        return "cpu"
    is_rocm = getattr(sys.modules.get("torch.version"), "hip", None)
    return "hip" if is_rocm and device_type == "cuda" else device_type


def current_ordinal(kind: str) -> int | None:
    """PyTorch's current device of this kind, if it has one."""
    devices = None if pretence else getattr(sys.modules.get("torch"), kind, None)
    return devices.current_device() if devices and memory_kind(kind) == kind and devices.is_available() else None


def stream_handle(stream: Any) -> int:
    """The driver's handle for one of PyTorch's streams, or 0 for the CPU's."""
    return int(getattr(stream, "cuda_stream", 0) or getattr(stream, "sycl_queue", 0))


def is_tensor_class(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))


def tensor_storage(tensor: Any) -> range:
    storage = tensor.untyped_storage()
    start = storage.data_ptr()
    return range(start, start + storage.nbytes()) if start else range(0)


def tensor_within(wrapper: Any, address: int) -> Any:
    """The tensor, among an object's attributes, whose memory the object passes on at this address; or None."""
    for held in getattr(wrapper, "__dict__", {}).values():
        with contextlib.suppress(RuntimeError):  # a sparse tensor, say, has no storage
            if is_tensor_class(type(held)) and address in tensor_storage(held):
                return held
    return None


def check_tensor(tensor: Any) -> None:
    """Refuse a tensor whose values are not simply what its memory holds.

    All but the tangent shows in its class or its dispatch keys, by which the native launcher tells tensors apart.
    """
    torch, name = sys.modules["torch"], type(tensor).__name__
    if pretence:
        pretence.check(tensor)
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        if isinstance(tensor, torch._subclasses.FakeTensor):
            raise LaunchError("a fake tensor has no memory", hint=f"{_AS_OPERATOR}, and give that a `register_fake`")
        if not torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python):
            message = f"a {name} defines its values by `__torch_dispatch__`, which a kernel cannot follow"
            raise LaunchError(message, hint="pass the plain tensors that it holds")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor):
        message = "the tensor belongs to a transform such as vmap, grad or functionalize, and has no plain memory"
        raise LaunchError(message, hint=f"{_AS_OPERATOR} or an autograd.Function that has a rule for the transform")
    if tensor.is_nested:
        raise LaunchError("a nested tensor has no plain memory", hint="pass its values() and its offsets, or pad it")
    if tensor.layout is not torch.strided:
        message = f"a tensor with the layout {tensor.layout} has no plain memory"
        raise LaunchError(message, hint="pass its to_dense(), or its values and indices")
    if tensor.is_quantized:
        raise LaunchError("the tensor is quantised", hint="pass its dequantize(), or its int_repr() and its scale")
    if tensor.is_neg():
        message = "the tensor is negated lazily, so its memory holds the opposites of its values"
        raise LaunchError(message, hint="pass its resolve_neg(), with the strides of that")
    if tensor.is_conj():
        message = "the tensor is conjugated lazily, so its memory holds the conjugates of its values"
        raise LaunchError(message, hint="pass its resolve_conj(), with the strides of that")
    if tensor._is_zerotensor():
        raise LaunchError("the tensor stands for zeros, and has no memory", hint="pass its clone()")
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        message = "the tensor has a tangent for forward-mode differentiation, which a kernel would drop"
        raise LaunchError(message, hint="launch the kernel inside an autograd.Function with a `jvp`, or pass detach()")


@functools.cache
def tracing_keys(torch: Any) -> tuple[Any, ...]:
    """The dispatch keys that a thread includes under a dispatch mode, a pre-dispatch trace, and `torch.jit.trace`."""
    return tuple(map(torch._C._dispatch_key_parse, ("Python", "PreDispatch", "Tracer")))


def is_tried_version() -> bool:
    return bool(sys.modules["torch.version"].__version__.startswith(f"{TRIED_VERSION}."))


def is_traced_for_compile() -> bool:
    """Whether a tracer sees this thread's operations on behalf of `torch.compile`, whose graphs stay in the process."""
    torch = imported_torch()
    if not (torch and is_tried_version() and torch._guards.CompileContext.try_get()):
        return False
    return not torch.compiler.is_exporting() and find_tracer() not in (None, "torch.jit.trace")


@contextlib.contextmanager
def untraced(route: Route, locate: Callable[[], Location | None]) -> Iterator[None]:
    """Around a launch. Refuses it if a tracer would leave it out of its graph, and so replay wrong numbers."""
    torch = imported_torch()
    if not torch:
        route.guard(sys.modules, "torch")
        route.is_repeatable &= sys.modules.get("torch") is None
        yield
        return
    forward_ad = vars(torch.autograd.forward_ad)
    route.guard(forward_ad, "_current_level")  # only Python can see a tangent
    is_traced = any(map(torch._C._dispatch_tls_is_dispatch_key_included, tracing_keys(torch)))
    route.is_repeatable &= not pretence  # nor where a tensor is pretended to be
    route.is_repeatable &= forward_ad["_current_level"] < 0
    if is_traced and (tracer := find_tracer()):
        message = f"a launch cannot be recorded by {tracer}, whose result would silently lack it"
        raise LaunchError(message, locate(), f"{_AS_OPERATOR}, which tracers record as one operation")
    state = torch._C._get_tracing_state() if is_traced else None
    if state is None:
        yield
        return
    torch._C._set_tracing_state(None)  # or the sizes that we ask for would be tensors
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)


def find_tracer() -> str | None:
    """The tracer that sees this thread's operations. Each steps aside while the body of an operator runs."""
    torch = sys.modules["torch"]
    core = torch._C
    modes, pre_dispatch, _ = tracing_keys(torch)
    if core._dispatch_tls_is_dispatch_key_included(pre_dispatch):
        return "torch.export or make_fx"
    if not core._dispatch_tls_is_dispatch_key_excluded(modes):
        kinds = core._TorchDispatchModeKey
        names = {kinds.PROXY: "make_fx", kinds.FAKE: "FakeTensorMode", kinds.FUNCTIONAL: "FunctionalTensorMode"}
        for kind, name in names.items():
            if core._get_dispatch_mode(kind) is not None:
                return name
    state = core._get_tracing_state()
    return "torch.jit.trace" if state and not _is_in_recorded_function(torch, state.graph()) else None


def _is_in_recorded_function(torch: Any, graph: Any) -> bool:
    """`torch.jit.trace` records an autograd.Function as a call back to Python, but goes on tracing inside it.

    While its `forward` runs, forward-mode differentiation is off, and the call's node has no outputs yet. The exporter
    to ONNX uses the inner trace in place of the call, unless the function has a `symbolic`.
    """
    if torch._C._is_fwd_grad_enabled():
        return False
    calls = [node for node in graph.findAllNodes("prim::PythonOp") if not node.outputsSize()]
    if "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export():
        return any(hasattr(node.pyobj().__self__, "symbolic") for node in calls)
    return bool(calls)
