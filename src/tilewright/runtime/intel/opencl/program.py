"""A kernel on an OpenCL device. Its arrays are the host's, so a launch returns only when the kernel has ended."""

from __future__ import annotations

import base64
import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tilewright.compiler.compilation import ArgumentAccess, Compilation
from tilewright.errors import CompilationError, KernelError, LaunchError, OutOfResources
from tilewright.language.lazy import cached_property
from tilewright.runtime.arrays import Array, read_numpy
from tilewright.runtime.grid import Grid
from tilewright.runtime.intel.opencl import memory
from tilewright.runtime.intel.opencl.api import binding, call, error_for, translating_errors
from tilewright.runtime.intel.opencl.queue import Queue, check_not_forked
from tilewright.runtime.intel.program import IntelProgram
from tilewright.runtime.slots import pack_slots

if TYPE_CHECKING:
    from tilewright.runtime.intel.log import Log
    from tilewright.targets.intel.target import Finalizer


class Stopwatch(threading.local):
    """Collects the seconds of the kernels that a thread launches."""

    kernels: list[float] | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[list[float]]:
        kernels: list[float] = []
        outer, self.kernels = self.kernels, kernels
        try:
            yield kernels
        finally:
            self.kernels = outer
            if outer is not None:
                outer += kernels


class OpenClProgram(IntelProgram):
    def __init__(self, compilation: Compilation, queue: Queue, finalizer: Finalizer | None, stopwatch: Stopwatch):
        super().__init__(compilation)
        self._queue, self._stopwatch, metadata = queue, stopwatch, self.metadata
        if metadata["native"] and getattr(compilation.target, "finalizer", None) == finalizer:
            program = queue.load(base64.b64decode(metadata["native"]), metadata["options"])
        else:
            program = queue.build(compilation.build.binary, metadata["options"])
        self._local = (metadata["threads"], 1, 1)
        with translating_errors(self.location):
            self._kernel, self._best_mode = binding().Kernel(program, metadata["entry"]), memory.best_mode(queue.device)
            self._check_sizes()
        self._handle = self._kernel.int_ptr
        self._last: dict[int, object] = {}  # the arguments that the kernel object holds, if they can be left

    def _check_sizes(self) -> None:
        cl, device, name = binding(), self._queue.device, self.compilation.name
        most = self._kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        if self._local[0] > most:
            message = f"{name} has {self._local[0]} threads in each program, and this device runs at most {most} of it"
            raise OutOfResources(message, self.location, "lower num_warps")
        query = cl.kernel_sub_group_info.MAX_SUB_GROUP_SIZE_FOR_NDRANGE
        # Some drivers ignore the size that a kernel asks for, which would make every shuffle wrong.
        if (size := self._kernel.get_sub_group_info(device, query, self._local)) != self.metadata["sub_group"]:
            message = f"{name} needs sub-groups of {self.metadata['sub_group']}, but the driver has given it {size}"
            raise CompilationError(message, self.location, "use Intel's own driver")

    @contextlib.contextmanager
    def placing(self, arguments: Sequence[Array | int | float]) -> Iterator[Sequence[Array | int | float]]:
        """The arguments at the addresses that the kernel will see, for launches within this."""
        check_not_forked()
        if memory.chosen_mode(self._best_mode) == memory.SHARE:
            yield arguments
        else:
            with self._queue.lock, self._transferring(arguments, may_map=False) as placed:
                yield placed

    def _run(self, grid: Grid, arguments: Sequence[Array | int | float], log: Log | None) -> None:
        check_not_forked()
        mode, slots = memory.chosen_mode(self._best_mode), pack_slots(self.parameter_types, arguments)
        if log is not None:
            arguments = [*arguments, read_numpy(log)]
        with self._queue.lock:
            if mode == memory.SHARE:
                self._execute(grid, arguments, slots, arguments)
            else:
                with self._transferring(arguments, may_map=mode == memory.MAP) as placed:
                    self._last.clear()  # an address may now be in another allocation
                    self._execute(grid, placed, slots, arguments)

    @contextlib.contextmanager
    def _transferring(self, arguments: Sequence[Array | int | float], may_map: bool) -> Iterator[Sequence[Any]]:
        queue, names = self._queue, [name for name, _ in self.compilation.parameters]
        with translating_errors(self.location):
            queue.drain()
            transfer = memory.Transfer(queue, arguments, names, self._accesses, may_map)
            try:
                yield transfer.arguments
            except KernelError:  # what the programs had written stays, as where memory is shared
                transfer.finish()
                raise
            transfer.finish()

    @cached_property
    def _accesses(self) -> list[ArgumentAccess]:
        """What must be copied each way. It raises for a kernel that cannot work on copies."""
        from tilewright.runtime.intel.opencl.addresses import exposed_parameters, first_unanchored_access

        kernel, accesses = self.compilation.module().kernel, self.compilation.accesses
        if access := first_unanchored_access(kernel):
            message = (
                f"{self.compilation.name} follows an address that is not computed from an array argument, "
                "but this device works on copies of the arrays, and cannot reach the host's memory"
            )
            raise LaunchError(message, access.location or self.location, "pass one array, and offsets into it")
        exposed = exposed_parameters(kernel)
        return [memory.ANY_ACCESS if index in exposed else access for index, access in enumerate(accesses)]

    def _execute(self, grid: Grid, arguments: Sequence[Any], slots: bytes, owners: object) -> None:
        cl, queue, last = binding(), self._queue, self._last
        try:
            for index, argument in enumerate(arguments):
                if isinstance(argument, Array):
                    if last.get(index) != argument.address:
                        last[index] = None
                        call("clSetKernelArgSVMPointer", self._handle, index, argument.address)
                        last[index] = argument.address
                elif isinstance(argument, cl.Buffer):
                    self._kernel.set_arg(index, argument)
                elif last.get(index) != (bits := slots[8 * index : 8 * index + self._sizes[index]]):
                    last[index] = None
                    call("clSetKernelArg", self._handle, index, len(bits), bits)
                    last[index] = bits
            queue.in_use.append((self._kernel, arguments, owners))
            whole = (grid[0] * self._local[0], grid[1], grid[2])
            event = cl.enqueue_nd_range_kernel(queue.handle, self._kernel, whole, self._local)
            if status := queue.wait(event):
                reason = error_for("the kernel", status).message
                hint = "look for an access out of bounds with TILEWRIGHT_SANITIZE=1"
                raise KernelError(f"{self.compilation.name} did not finish: {reason}", self.location, hint)
            if self._stopwatch.kernels is not None:
                self._stopwatch.kernels.append((event.profile.end - event.profile.start) * 1e-9)
        except cl.Error as error:
            raise error_for(error.routine, error.code, self.location) from None

    @cached_property
    def _sizes(self) -> list[int]:
        return [each.element_bytes for each in self.parameter_types]
