"""What a SPIR-V kernel's launch is, whichever driver makes it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.errors import LaunchError
from tilewright.runtime.arrays import Array
from tilewright.runtime.gpu.program import GpuProgram
from tilewright.runtime.grid import Grid
from tilewright.runtime.intel.log import Log, new_log, read_log


class IntelProgram(GpuProgram):
    """The kernel takes a global pointer for each array, and for each scalar an integer of its size that has its bits.

    Its range is (grid[0] * threads, grid[1], grid[2]), in work-groups of (threads, 1, 1).
    """

    largest_grid = ((1 << 31) - 1,) * 3

    def grid_error(self, grid: Grid) -> LaunchError | None:
        if self.compilation.options.launch_cooperative_grid and math.prod(grid) > 1:
            message = "launch_cooperative_grid is set, but this device does not promise to run all programs at once"
            return LaunchError(message, self.location, "split the kernel in two at its grid-wide barrier")
        return super().grid_error(grid)

    def _enqueue(self, grid: Grid, arguments: Sequence[Array | int | float]) -> None:
        reports = self.metadata["reports"]
        log = new_log(reports) if reports else None
        self._run(grid, arguments, log)
        if log is not None:
            read_log(log, reports, self.compilation.name)

    def _run(self, grid: Grid, arguments: Sequence[Array | int | float], log: Log | None) -> None:
        """A log is the kernel's last argument. It must hold what the kernel wrote when this returns."""
        raise NotImplementedError
