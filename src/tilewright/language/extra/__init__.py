"""Functions beyond the language proper. They work on every target."""

from tilewright.language.extra import cuda, libdevice

__all__ = ["cuda", "libdevice"]
