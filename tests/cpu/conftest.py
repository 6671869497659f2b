import pytest
from devices import launch_on_host
from machine_code import MACHINES, machine, send_launches_to


@pytest.fixture(params=list(MACHINES))
def cpu(request, monkeypatch):
    """The target for each vector unit in turn. Launches go to it."""
    send_launches_to(machine(request.param), monkeypatch)
    return MACHINES[request.param]


@pytest.fixture
def launch(cpu):
    return launch_on_host
