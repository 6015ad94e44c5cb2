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
from nnkit._arrays import Inputs
from nnkit._compile import GOALS, PRECISIONS
from nnkit._quantize import RANGES, ROUNDINGS
from nnkit.cli import _data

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
    parser: argparse.ArgumentParser, default_target: str, what: str = "an ONNX file"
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
        type=_assignment,
        metavar="NAME=VALUE",
        help="fix an input to a number or a .npy file; may be repeated",
    )


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments for the flags of ``add_model``."""
    constants = {name: _number_or_array(value) for name, value in args.constant or ()}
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


def output_path(args: argparse.Namespace, suffix: str) -> Path:
    """Return the file that -o names, or else the model's name with ``suffix``."""
    path: Path = args.output or args.model.parent / (args.model.stem + suffix)
    expect_room(args, path)
    return path


def expect_room(args: argparse.Namespace, *paths: Path | None) -> None:
    """Refuse a file that has no place or would replace another, before the work that fills it."""
    flags = vars(args)
    others = [(flags.get(flag), "the model itself") for flag in ("model", "reference")]
    for flag in ("input", "inputs", "calibration"):
        others += [(path, "an input") for path in flags.get(flag) or ()]
    others += [(Path(value), "an input") for _, value in args.constant or ()]
    if args.target and args.target not in _core.target_names():
        others.append((Path(args.target), "the target"))
    scheme = flags.get("scheme")
    for path in filter(None, paths):
        if path.is_dir():
            raise nnkit.FileError(f"cannot write '{path}': it is a folder; give a file's name")
        if not path.parent.is_dir():
            raise nnkit.FileError(f"cannot write '{path}': there is no folder '{path.parent}'")
        kept = [] if path is flags.get("save_scheme") else [(scheme, "the scheme")]
        for other, role in others + kept:
            if other and not path.is_char_device() and _data.is_same_file(path, other):
                raise nnkit.InputError(f"cannot write '{path}': it is {role}; give another name")
        others.append((path, "another output too"))


def add_quantization(parser: argparse.ArgumentParser, precisions: tuple[str, ...]) -> None:
    group = parser.add_argument_group("quantization")
    group.add_argument(
        "--calibration",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="samples: .npy or .npz files, or pictures, or folders of either",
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
        "calibration": args.calibration and _data.samples(args.calibration),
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
    add_model(parser, default_target, "a .nnk file, or an ONNX file to compile first")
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
        raise nnkit.InputError(f"{args.model} is compiled already; {flag} needs the ONNX file")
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
            elif name == "full_range":
                settings[name] = {"": True, "true": True, "false": False}.get(value, value)
        return nnkit.ImageSpec(kind, **settings)
    except (TypeError, ValueError) as error:
        message = f"in {text!r}: {error}. A spec is like {_SPEC_EXAMPLE}"
        raise argparse.ArgumentTypeError(message) from error


def _number_or_array(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return _data.read_arrays(Path(text))
