"""Compile an ONNX file to a .nnk program.

nnkit compile model.onnx --target k230 --calibration samples/ -o model.nnk
"""

from __future__ import annotations

import argparse
from pathlib import Path

from nnkit.cli import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_model(parser, "cpu")
    parser.add_argument("-o", "--output", type=Path, help="default: the model's name, with .nnk")
    parser.add_argument(
        "--strip", action="store_true", help="leave out the graph, which only compare needs"
    )
    parser.add_argument(
        "--save-scheme", type=Path, metavar="JSON", help="write the types and ranges, for --scheme"
    )
    _options.add_compilation(parser)


def run(args: argparse.Namespace) -> int:
    path = _options.output_path(args, ".nnk")
    _options.expect_room(args, path, args.save_scheme)
    program = _options.compile_model(args)
    program.save(path, strip=args.strip)
    if args.save_scheme:
        program.scheme.save(args.save_scheme)
    _options.show(program)
    print(f"Wrote {path} ({path.stat().st_size:,} bytes)")
    return 0
