"""Times each workload on the CPU with and without the sanitizer, in turn, and prints the ratio of the best times."""

import argparse
import functools
import os
import time

from cpu_cases import Case, workloads

ROUNDS = 7


def seconds(clock, work, config, sanitize=False):
    os.environ["TILEWRIGHT_SANITIZE"] = str(int(sanitize))
    work.launch(config)
    start = clock()
    work.launch(config)
    return clock() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(workloads.ALL))
    parser.add_argument("--one-thread", action="store_true", help="count processor time, which a busy machine spares")
    parser.add_argument("--dtype", default="float32", choices=("float32", "float16", "bfloat16"))
    arguments = parser.parse_args()
    if arguments.one_thread:
        os.environ["TILEWRIGHT_NUM_THREADS"] = "1"
    for name in arguments.names:
        work = Case(name, dtype=arguments.dtype).workload()
        timed = functools.partial(seconds, time.thread_time if arguments.one_thread else time.perf_counter, work)
        config = min(work.configs, key=timed)
        rounds = [(timed(config), timed(config, sanitize=True)) for _ in range(ROUNDS)]
        plain, checked = map(min, zip(*rounds, strict=True))
        print(f"{name:16}{plain * 1e3:8.2f} ms{checked * 1e3:8.2f} ms{checked / plain:6.2f}x", flush=True)


if __name__ == "__main__":
    main()
