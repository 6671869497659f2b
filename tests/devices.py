"""The targets that the kernel tests run on, each with its way of launching on NumPy arrays."""


def launch_on_host(kernel, grid, *arguments, **keywords):
    return kernel[grid](*arguments, **keywords)


# A target with memory of its own needs a launcher that copies each array's base there and back.
TARGETS = {"interpret": launch_on_host, "cpu": launch_on_host}
