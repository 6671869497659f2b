"""`tilewright run`."""

from __future__ import annotations

import argparse
import os

from tilewright.cli.script import add_script_arguments, run_script
from tilewright.runtime.backends import REGISTRY


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target", help=f"{', '.join(REGISTRY)}, sim:sm_80 or sim:bmg; by default, where the arrays are"
    )
    parser.add_argument("--sanitize", action="store_true", help="check every access, offset and division as it runs")
    add_script_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    # Through the environment, which worker processes inherit.
    if arguments.target:
        os.environ["TILEWRIGHT_TARGET"] = arguments.target
    if arguments.sanitize:
        os.environ["TILEWRIGHT_SANITIZE"] = "1"
    return run_script(arguments)
