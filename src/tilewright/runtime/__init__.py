"""Launching kernels: arguments, devices, specialisation and autotuning."""
