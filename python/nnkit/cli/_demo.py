"""Quantize a bundled low-light enhancer, and simulate it on a dark photo.

It prints each layer's cost and the PSNR against float, and writes a before-and-after picture.

  nnkit demo
  nnkit demo --target ethos-u65 -o picture.png
"""

from __future__ import annotations

import argparse
import io
import os
from pathlib import Path

import numpy as np

import nnkit
from nnkit import _core
from nnkit._arrays import Array
from nnkit.cli import _options

FILES = Path(nnkit.__file__).with_name("demo")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_target(parser, "k230")
    parser.add_argument(
        "-o", "--output", type=Path, default="nnkit-demo.png", help="default: nnkit-demo.png"
    )


def run(args: argparse.Namespace) -> int:
    from PIL import Image

    kind = Image.registered_extensions().get(args.output.suffix.lower(), "")
    if kind not in Image.SAVE:
        raise nnkit.InputError(f"'{args.output}' does not end in .png, .jpg or the like")
    with Image.open(FILES / "astronaut.png") as photo:
        dark = np.asarray(photo, np.float32).transpose(2, 0, 1)[None] / 255
    model = FILES / "enhancer.onnx"
    samples = [0.8 * dark[..., ::-1], 1.1 * dark[..., ::-1, :]]
    program = nnkit.compile(model, dark, target=_options.target(args), calibration=samples)
    result = program.simulate(dark)
    _options.show(result)

    psnr = nnkit.compare(program, model, dark).psnr
    print(
        f"\nPSNR against float: {psnr:.1f} dB (calibrated on dimmed and brightened mirror images)"
    )
    picture = io.BytesIO()
    Image.fromarray(np.hstack([_pixels(dark), _pixels(result.outputs[0])])).save(picture, kind)
    _core.write_file(os.fsencode(args.output), picture.getvalue())
    print(f"Wrote {args.output}: before and after. Photo: NASA, public domain.")
    return 0


def _pixels(tensor: Array) -> Array:
    pixels: Array = np.rint(255 * tensor[0].transpose(1, 2, 0).clip(0, 1)).astype(np.uint8)
    return pixels
