"""From a kernel and its argument types to a binary: the table of common passes, the disk cache and reproducers."""
