"""From a kernel and its argument types to a binary: the pass tables, the retry and the disk cache."""
