"""Times each workload on the CPU with and without the sanitizer, in turn, and prints the ratio of the best times."""

import os
import sys
import time

from cpu_cases import Case, workloads

ROUNDS = 9


def seconds(work, config, sanitize):
    os.environ["TILEWRIGHT_SANITIZE"] = str(int(sanitize))
    work.launch(config)
    start = time.perf_counter()
    work.launch(config)
    return time.perf_counter() - start


def main():
    for name in sys.argv[1:] or workloads.ALL:
        work = Case(name).workload()
        config = min(work.configs, key=lambda config: seconds(work, config, False))
        rounds = [(seconds(work, config, False), seconds(work, config, True)) for _ in range(ROUNDS)]
        plain, checked = map(min, zip(*rounds, strict=True))
        print(f"{name:16}{plain * 1e3:8.2f} ms{checked * 1e3:8.2f} ms{checked / plain:6.2f}x", flush=True)


if __name__ == "__main__":
    main()
