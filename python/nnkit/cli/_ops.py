"""Print the operator manual for a target: opsets, types, engines, limits and figures.

nnkit ops --target k230
nnkit ops --target k230 Resize Conv
"""

from __future__ import annotations

import argparse

from nnkit import _manual
from nnkit.cli import _options, _terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("operators", nargs="*", help="only these ONNX operators (default: all)")
    _options.add_target(parser, "k230")
    parser.add_argument("--markdown", action="store_true", help="print it as a Markdown page")


def run(args: argparse.Namespace) -> int:
    sections = _manual.sections(_options.target(args), args.operators)
    if args.markdown:
        print(_manual.markdown(sections), end="")
    else:
        for section in sections:
            _terminal.show(section)
            print()
    return 0
