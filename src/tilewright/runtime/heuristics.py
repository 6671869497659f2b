"""`@heuristics`: parameters whose values are computed from the other arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright.runtime.launchable import Wrapper

Rules = Mapping[str, Callable[[dict[str, Any]], Any]]


class Heuristics(Wrapper):
    def __init__(self, fn: Any, arg_names: Sequence[str], values: Rules) -> None:
        super().__init__(fn, arg_names)
        self.values = values

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = self._named(args, kwargs)
        for name, rule in self.values.items():
            named[name] = kwargs[name] = rule(named)
        return self.fn.run(*args, **kwargs)


def heuristics(values: Rules) -> Callable[[Any], Heuristics]:
    """Give parameters their values at each launch: each function takes a dictionary of the arguments by name."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)
