"""Picture files as the inputs and outputs of commands."""

from __future__ import annotations

import argparse
from pathlib import Path

import nnkit
from nnkit._arrays import Array
from nnkit._compile import make_folder
from nnkit._display import printable
from nnkit._frames import frame_spec, pictures_in
from nnkit.cli import _data, _options


def write_result(path: Path, program: nnkit.Program, outputs: nnkit.Outputs) -> None:
    """Write arrays or a picture, as the suffix says."""
    spec = frame_spec(program._handle, 0, output=True)
    if not _data.are_pictures([path]):
        _data.write_outputs(path, outputs)
    elif spec is None or len(outputs) != 1:
        raise nnkit.InputError(
            f"cannot write '{path}': a picture needs one output, compiled with --postprocess; "
            "or give a .npy or .npz"
        )
    else:
        nnkit.image.write(path, outputs[0], spec)


def program_and_frame(
    args: argparse.Namespace, source: Path, last: nnkit.Program | None = None
) -> tuple[nnkit.Program, Array]:
    """Return the program for a picture, and the picture as its frame.

    An ONNX file is compiled for the picture's size, unless ``last`` has that already.
    """
    refusal = nnkit.InputError(
        f"cannot run on '{source}': a picture needs one input, compiled with --preprocess "
        "(as in --preprocess rgb); or give a .npy or .npz"
    )
    if args.preprocess is not None:
        frame = nnkit.image.read(source, args.preprocess)
        if last is not None and last.inputs[0].shape == frame.shape:
            return last, frame
        return _options.program(args, frame), frame
    if not _options.is_compiled(args):
        raise refusal
    program = last or _options.program(args)
    spec = frame_spec(program._handle, 0) if len(program.inputs) == 1 else None
    if spec is None:
        raise refusal
    return program, nnkit.image.read(source, spec)


def run(args: argparse.Namespace) -> int:
    pictures = pictures_in(args.inputs)
    if args.output is None:
        raise nnkit.InputError("say where the results go with -o")
    program = None
    for source, destination in _destinations(args, pictures):
        program, frame = program_and_frame(args, source, program)
        write_result(destination, program, program.run(frame, threads=args.threads))
        print(printable(f"{source} -> {destination}"))
        if args.profile:
            _options.show(program.profile(frame))
    return 0


def _destinations(args: argparse.Namespace, pictures: list[Path]) -> list[tuple[Path, Path]]:
    """Return where each picture's result goes: in a folder, it keeps the picture's name."""
    given, output = args.inputs, args.output
    if len(given) == 1 and not given[0].is_dir() and output.suffix and not output.is_dir():
        _options.expect_room(args, output)
        return [(pictures[0], output)]
    if not _data.are_pictures([output]):
        raise nnkit.InputError(f"several pictures go to a folder, not to '{output}'")
    if len({path.name for path in pictures}) < len(pictures):
        raise nnkit.InputError("two of the pictures have the same name; run them separately")
    make_folder(output)
    for path in pictures:
        if _data.is_same_file(output / path.name, path):
            raise nnkit.InputError(f"'{output / path.name}' is the picture itself; give another -o")
    return [(path, output / path.name) for path in pictures]
