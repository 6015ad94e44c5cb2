"""The flags that commands share, and the arguments that they stand for."""

from __future__ import annotations

import argparse
import dataclasses
import re
from pathlib import Path
from typing import Any

import nnkit
from nnkit import _core
from nnkit._arguments import expect_one_of
from nnkit._compile import GOALS, PRECISIONS
from nnkit._files import SCHEME_IGNORED, SCHEME_IN_USE, Sources, model_sources
from nnkit._inputs.arrays import Inputs
from nnkit._inputs.listing import Listing, listed, read_arrays
from nnkit._quantize import RANGES, ROUNDINGS
from nnkit._target import target_file

_SPEC_EXAMPLE = "nv12,size=720x1280,mean=127.5,std=58/57/57,layout=nhwc,full_range"
_SPEC_SETTINGS = tuple(x.name for x in dataclasses.fields(nnkit.ImageSpec) if x.kw_only)


def show(result: object) -> None:
    """Print a summary to fit the terminal, or wide if it goes to a file."""
    from rich.console import Console

    console = Console(markup=False, highlight=False)
    if console.is_terminal:
        console.print(result)
    else:
        print(result)


def add_target(parser: argparse.ArgumentParser, default: str) -> None:
    names = ", ".join(_core.target_names())
    parser.add_argument("-t", "--target", help=f"{names} or a TOML file (default: {default})")
    parser.set_defaults(default_target=default)


def target(args: argparse.Namespace) -> nnkit.Target:
    return nnkit.Target.get(args.target or args.default_target)


def add_model(
    parser: argparse.ArgumentParser, default_target: str, what: str = "an ONNX or .pt2 file"
) -> None:
    """Add the model, its target, and what fixes its inputs."""
    parser.add_argument("model", type=Path, help=what)
    add_target(parser, default_target)
    parser.add_argument(
        "--shape",
        action="append",
        type=_shape,
        metavar="NAME=1x3xHxW",
        help="fix an input's shape; may be repeated",
    )
    parser.add_argument(
        "--constant",
        action="append",
        type=_constant,
        metavar="NAME=VALUE",
        help="fix an input to a number or a .npy file; may be repeated",
    )


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments for the flags of ``add_model``."""
    constants = {
        name: read_arrays(value) if isinstance(value, Path) else value
        for name, value in args.constant or ()
    }
    return {"target": target(args), "shapes": dict(args.shape or ()), "constants": constants}


def add_frames(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "image stages",
        f"SPEC is a frame format, then any of ImageSpec's settings: {_SPEC_EXAMPLE}",
    )
    group.add_argument("--preprocess", type=_spec, metavar="SPEC", help="take frames or pictures")
    group.add_argument("--postprocess", type=_spec, metavar="SPEC", help="give frames or pictures")


def frame_options(args: argparse.Namespace) -> dict[str, Any]:
    return {"preprocess": args.preprocess, "postprocess": args.postprocess}


def output_path(args: argparse.Namespace, suffix: str) -> str:
    """Return the file that -o names, or else the model's name with ``suffix``."""
    default = args.model.parent / (args.model.stem + suffix)
    return str(default if args.output is None else args.output)


def sources(args: argparse.Namespace, inputs: list[Path] | None = None) -> Sources:
    """Return all that a command reads: ``inputs``, and what its shared flags name."""
    flags = vars(args)
    found = Sources()
    for model in filter(None, (args.model, flags.get("reference"))):
        found |= model_sources(model)
    arrays = [value for _, value in args.constant or () if isinstance(value, Path)]
    is_ignored = flags.get("precision") == "float32"
    return (
        found.plus("an input", inputs, arrays)
        .plus("a sample", calibration(args))
        .plus("the target", target_file(args.target))
        .plus(SCHEME_IGNORED if is_ignored else SCHEME_IN_USE, flags.get("scheme"))
    )


def calibration(args: argparse.Namespace) -> Listing | None:
    """Return the files of --calibration, which are listed only once."""
    if vars(args).get("calibration") is None:
        return None
    files: Listing = listed(args.calibration)
    args.calibration = files
    return files


def add_quantization(parser: argparse.ArgumentParser, precisions: tuple[str, ...]) -> None:
    group = parser.add_argument_group("quantization")
    group.add_argument(
        "--calibration",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="samples: .npy or .npz files, or pictures, or folders of either (and subfolders)",
    )
    group.add_argument("--precision", choices=precisions, help="default: auto with --calibration")
    group.add_argument(
        "--min-psnr",
        type=float,
        metavar="DB",
        help="what auto must reach (default: 40; kmodel: 45)",
    )
    group.add_argument("--ranges", choices=RANGES, help="how ranges are chosen (default: auto)")
    group.add_argument("--rounding", choices=ROUNDINGS, help="of weights (default: compensated)")
    group.add_argument(
        "--no-equalize", action="store_false", default=None, help="leave channels uneven"
    )
    group.add_argument("--scheme", type=Path, metavar="JSON", help="types and ranges to keep")


def quantization_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments for the flags of ``add_quantization`` that were given."""
    options = {
        "calibration": calibration(args),
        "precision": args.precision,
        "min_psnr": args.min_psnr,
        "ranges": args.ranges,
        "rounding": args.rounding,
        "equalize": args.no_equalize,
        "scheme": args.scheme,
    }
    return {name: value for name, value in options.items() if value is not None}


def add_compilation(parser: argparse.ArgumentParser) -> None:
    add_frames(parser)
    add_quantization(parser, PRECISIONS)
    parser.add_argument("--optimize", choices=GOALS, help="what to minimise (default: time)")
    parser.add_argument(
        "--dump-dir", type=Path, metavar="DIR", help="write each step of the compiler there"
    )


def compile_model(args: argparse.Namespace, example_inputs: Inputs = None) -> nnkit.Program:
    return nnkit.compile(
        args.model,
        example_inputs,
        optimize=args.optimize or "time",
        dump_dir=args.dump_dir,
        **model_options(args),
        **frame_options(args),
        **quantization_options(args),
    )


def add_program(parser: argparse.ArgumentParser, default_target: str) -> None:
    """Add a model that may be compiled already, and all that compiles it if it is not."""
    add_model(parser, default_target, "a .nnk file, or an ONNX or .pt2 file to compile first")
    add_compilation(parser)


def is_compiled(args: argparse.Namespace) -> bool:
    return bool(args.model.suffix.lower() == ".nnk")


def program(args: argparse.Namespace, example_inputs: Inputs = None) -> nnkit.Program:
    """Return the program for the flags of ``add_program``."""
    if not is_compiled(args):
        return compile_model(args, example_inputs)
    flags = "target shape constant calibration precision min_psnr optimize dump_dir"
    flags += " ranges rounding no_equalize scheme preprocess postprocess"
    if given := [flag for flag in flags.split() if getattr(args, flag) is not None]:
        flag = "--" + given[0].replace("_", "-")
        raise nnkit.InputError(f"{args.model} is compiled already; {flag} needs the model itself")
    return nnkit.load(args.model)


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected an input's name, then =, in {text!r}")
    return name, value


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, sizes = _assignment(text)
    if not re.fullmatch(r"(\d+([x,]\d+)*)?", sizes):
        raise argparse.ArgumentTypeError(f"expected sizes like 1x3x360x640, not {sizes!r}")
    return name, tuple(map(int, re.findall(r"\d+", sizes)))


def _spec(text: str) -> nnkit.ImageSpec:
    kind, *items = text.split(",")
    settings: dict[str, Any] = {}
    try:
        for name, _, value in (item.partition("=") for item in items):
            expect_one_of("setting", name, _SPEC_SETTINGS)
            settings[name] = value
            if name == "size":
                settings[name] = tuple(map(int, value.split("x")))
            elif name in ("mean", "std"):
                settings[name] = tuple(map(float, value.split("/")))
            elif name in ("full_range", "clip"):
                settings[name] = {"": True, "true": True, "false": False}.get(value, value)
        return nnkit.ImageSpec(kind, **settings)
    except (TypeError, ValueError) as error:
        message = f"in {text!r}: {error}. A spec is like {_SPEC_EXAMPLE}"
        raise argparse.ArgumentTypeError(message) from error


def _constant(text: str) -> tuple[str, float | Path]:
    name, value = _assignment(text)
    try:
        return name, float(value)
    except ValueError:
        return name, Path(value)
