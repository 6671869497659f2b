"""The versions are those of SYCL's `device_architecture.def`."""

import pytest

from tilewright.runtime.intel.generations import architecture_for


@pytest.mark.parametrize(
    ("version", "name", "dpas_width", "has_large_registers"),
    [
        (0x03000000, "xe-12.0", 0, False),  # Tiger Lake
        (0x030E0005, "dg2", 8, True),
        (0x03128004, "xe-12.74", 0, True),  # Arrow Lake H, whose compiler refuses the extension
        (0x05008000, "bmg", 16, True),
        (0x07800004, "xe-30.0", 16, True),  # Panther Lake
    ],
)
def test_a_gpu_is_known_by_its_ip_version(version, name, dpas_width, has_large_registers):
    found = architecture_for(version)
    assert (found.name, found.dpas_width, found.has_large_registers) == (name, dpas_width, has_large_registers)
