"""A pytest plugin (`-p past_faults`, with `-n`) by which a kernel that faults or hangs costs only its own test.

After a fault, every later call in the process fails. So that worker ends, and pytest-xdist starts another.
"""

import faulthandler
import os
import sys

import pytest

from tilewright.errors import TilewrightError
from tilewright.runtime.arrays import Device
from tilewright.runtime.cuda.api import call
from tilewright.runtime.drivers import driver_for


def pytest_addoption(parser):
    parser.addoption("--patience", type=float, default=50, help="seconds for one test, after which it has hung")


def pytest_configure(config):
    config.pluginmanager.register(Worker(config) if hasattr(config, "workerinput") else Controller(config))


def has_faulted():
    try:
        with driver_for(Device("cuda"), "").current():
            call("cuCtxSynchronize")
    except TilewrightError:
        return True
    return False


class Worker:
    def __init__(self, config):
        self.patience = config.getoption("patience")

    def pytest_runtest_logstart(self):
        # This timer needs no GIL, and a thread that waits in the driver takes no signal.
        faulthandler.dump_traceback_later(self.patience, exit=True, file=sys.__stderr__)

    def pytest_runtest_logfinish(self):
        faulthandler.cancel_dump_traceback_later()

    @pytest.hookimpl(trylast=True)  # once the report has been sent
    def pytest_runtest_logreport(self, report):
        if report.failed and has_faulted():
            os._exit(1)


class Controller:
    def __init__(self, config):
        self.config = config

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report):
        """pytest would explain its failures at the end, which a run that is out of time never reaches."""
        if report.failed:
            terminal = self.config.pluginmanager.get_plugin("terminalreporter")
            terminal.write_line(f"\n{report.longreprtext}")
            terminal.flush()
