"""Rewrite a model as ONNX so that nncase compiles it, gets it right, and keeps it on the NPU.

nnkit legalize model.onnx --shape input=1x3x360x640 -o legal.onnx
"""

from __future__ import annotations

import argparse
from pathlib import Path

import nnkit
from nnkit.cli import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_model(parser, "k230")
    _options.add_frames(parser)
    parser.add_argument("-o", "--output", help="default: the model's name, with .legal.onnx")


def run(args: argparse.Namespace) -> int:
    path = _options.output_path(args, ".legal.onnx")
    _options.sources(args).expect_room([path])
    options = _options.model_options(args) | _options.frame_options(args)
    nnkit.legalize(args.model, **options).save(path)
    print(f"Wrote {path} ({Path(path).stat().st_size:,} bytes)")
    return 0
