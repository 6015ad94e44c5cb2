"""`nnkit run` on picture files."""

from __future__ import annotations

import argparse
from pathlib import Path

import nnkit
from nnkit._display import printable
from nnkit._frames import frame_spec, picture_files
from nnkit.cli import _options


def are_pictures(paths: list[Path]) -> bool:
    return not any(path.suffix.lower() in _options.ARRAY_SUFFIXES for path in paths)


def write_result(path: Path, program: nnkit.Program, outputs: nnkit.Outputs) -> None:
    """Write arrays or a picture, as the suffix says."""
    spec = frame_spec(program._handle, 0, output=True)
    if not are_pictures([path]):
        _options.write_outputs(path, outputs)
    elif spec is None or len(outputs) != 1:
        raise nnkit.InputError(
            f"cannot write '{path}': a picture needs one output, compiled with --postprocess; "
            "or give a .npy or .npz"
        )
    else:
        nnkit.image.write(path, outputs[0], spec)


def run(args: argparse.Namespace) -> int:
    pictures = [
        x for path in args.inputs for x in (picture_files(path) if path.is_dir() else [path])
    ]
    if args.output is None:
        raise nnkit.InputError("say where the results go with -o")
    # A model with dynamic sizes is compiled for each size of picture in turn.
    example_shape, program = None, None
    for source, destination in _destinations(pictures, args.inputs, args.output):
        example = args.preprocess and nnkit.image.read(source, args.preprocess)
        if program is None or getattr(example, "shape", None) != example_shape:
            program, example_shape = (
                _options.program(args, example),
                getattr(example, "shape", None),
            )
        spec = frame_spec(program._handle, 0)
        if spec is None or len(program.inputs) != 1:
            raise nnkit.InputError(
                f"cannot run on '{source}': a picture needs one input, compiled with --preprocess "
                "(as in --preprocess rgb); or give a .npy or .npz"
            )
        frame = nnkit.image.read(source, spec)
        write_result(destination, program, program.run(frame, threads=args.threads))
        print(printable(f"{source} -> {destination}"))
        if args.profile:
            _options.show(program.profile(frame))
    return 0


def _destinations(pictures: list[Path], given: list[Path], output: Path) -> list[tuple[Path, Path]]:
    """Return where each picture's result goes: in a folder, it keeps the picture's name."""
    pairs = [(pictures[0], output)]
    if len(given) > 1 or given[0].is_dir() or output.is_dir():
        pairs = [(path, output / path.name) for path in pictures]
        if len({path.name for path in pictures}) < len(pictures):
            raise nnkit.InputError("two of the pictures have the same name; run them separately")
        output.mkdir(parents=True, exist_ok=True)
    for source, destination in pairs:
        if destination.exists() and source.exists() and destination.samefile(source):
            raise nnkit.InputError(f"'{destination}' is the picture itself; give another -o")
    return pairs
