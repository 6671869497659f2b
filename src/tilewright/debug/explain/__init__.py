"""One self-contained HTML page on how a kernel was compiled."""

from tilewright.debug.explain.page import Subject, render_page

__all__ = ["Subject", "render_page"]
