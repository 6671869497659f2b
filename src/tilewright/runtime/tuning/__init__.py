"""The parts of the autotuner: the contest between configurations, the arguments' protection, and saved results."""
