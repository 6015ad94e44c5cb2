"""Models and programs whose inputs or outputs are frames."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from nnkit import _core, _image_spec, image
from nnkit._arrays import Array, Inputs, TensorInfo, as_array, dtype_named, is_float, tensor_infos
from nnkit._errors import FileError, InputError
from nnkit._graph import Graph, wrap_graph
from nnkit._image_spec import ImageSpec
from nnkit._model import Constants, Model, Shapes, is_module

#: One spec, for a model's only input or output, or a dict of them by tensor name.
Specs: TypeAlias = ImageSpec | Mapping[str, ImageSpec] | None


def load_framed(
    model: Model,
    examples: Inputs,
    shapes: Shapes | None,
    constants: Constants | None,
    preprocess: Specs,
    postprocess: Specs,
) -> Graph:
    """Load a model, and put image stages on it. An example may be a tensor or a frame."""
    before, after = _by_name("preprocess", preprocess), _by_name("postprocess", postprocess)
    frames = {name: x for name, x in _named(examples).items() if name in before and _is_frame(x)}
    if None in before and len(given := [*_named(examples).values()]) == 1 and _is_frame(given[0]):
        frames = {None: given[0]}
    if frames:
        tensors = {name: image.to_tensor(x, before[name]) for name, x in frames.items()}
        examples = _replaced(examples, tensors if is_module(model) else dict.fromkeys(frames))
    graph = Graph.load(model, examples, shapes=shapes, constants=constants)
    if not (before or after):
        return graph
    sizes: dict[str, tuple[int, ...]] = {}
    for info in graph.inputs:
        name = info.name if info.name in before else None
        if name in before and (spec := before[name]):
            size = _image_spec.frame_size(spec, frames[name].shape) if name in frames else spec.size
            sizes |= _dynamic_shape(info, spec, size)
    handle = Graph.load(graph, shapes=sizes)._handle
    for output, specs in enumerate((before, after)):
        for name, spec in specs.items():
            known = _image_spec.frame_size(spec, frames[name].shape) if name in frames else None
            fields = _image_spec.to_fields(spec, None if output else known)
            _core.add_frame(handle, name, fields, bool(output))
    return wrap_graph(handle)


def _by_name(role: str, specs: Specs) -> dict[str | None, ImageSpec]:
    found: dict[Any, Any] = {None: specs}
    if specs is None or isinstance(specs, Mapping):
        found = dict(specs or {})
    if not all(isinstance(spec, ImageSpec) for spec in found.values()):
        raise InputError(f"`{role}` is an ImageSpec, or a dict of them by name, not {specs!r}")
    return found


def _named(examples: Inputs) -> dict[Any, Any]:
    if isinstance(examples, Mapping):
        return dict(examples)
    return dict(enumerate(examples if isinstance(examples, (list, tuple)) else [examples]))


def _is_frame(value: Any) -> bool:
    return value is not None and not is_float(as_array(value).dtype)


def _replaced(examples: Inputs, changes: Mapping[str | None, Array | None]) -> Inputs:
    if None in changes:
        return changes[None]
    return {name: x for name, x in {**examples, **changes}.items() if x is not None}


def _dynamic_shape(
    info: TensorInfo, spec: ImageSpec, size: tuple[int, int] | None
) -> dict[str, tuple[int, ...]]:
    """Return the shape in which a picture's dynamic sizes are those of its frame."""
    usual = _image_spec.tensor_shape(spec, size or (0, 0), None)
    if len(info.shape) != len(usual):
        return {}
    shape = [x if isinstance(x, int) else y for x, y in zip(info.shape, usual, strict=True)]
    return {info.name: tuple(shape)} if all(shape) else {}


def frame_spec(program: _core.Program, index: int, *, output: bool = False) -> ImageSpec | None:
    """Return the spec of a program's input or output, with its size, if it is a frame."""
    fields = _core.program_frame(program, index, output)
    return None if fields is None else _image_spec.from_fields(fields)


def picture_files(folder: str | os.PathLike[str]) -> list[Path]:
    from PIL import Image

    suffixes = {key for key, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    try:
        paths = sorted(path for path in Path(folder).iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise FileError(f"cannot read the folder '{folder}': {error.strerror}") from error
    if pictures := [path for path in paths if path.suffix.lower() in suffixes and path.is_file()]:
        return pictures
    raise InputError(f"there are no pictures in '{folder}'")


class Pictures:
    """The pictures of a folder as frames, read one at a time."""

    def __init__(self, folder: str | os.PathLike[str], spec: ImageSpec | None) -> None:
        if spec is None:
            raise InputError(
                f"reading pictures from '{folder}' needs a model with one input and `preprocess`, "
                "an ImageSpec that gives its range and layout"
            )
        self._paths, self._spec = picture_files(folder), spec

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[Array]:
        return (image.read(path, self._spec) for path in self._paths)


def only_input_spec(graph: _core.Graph) -> ImageSpec | None:
    found = _core.graph_frame(graph, 0) if len(graph.inputs()) == 1 else None
    return None if found is None else _image_spec.from_fields(found[0])


def model_inputs(graph: _core.Graph) -> list[TensorInfo]:
    """Return a graph's inputs as they were before any image stage was put on them."""
    infos = list(tensor_infos(graph.inputs()))
    for index, info in enumerate(infos):
        if found := _core.graph_frame(graph, index):
            shape = _image_spec.tensor_shape(_image_spec.from_fields(found[0]), *found[1:])
            infos[index] = TensorInfo(info.name, shape, dtype_named("float32"))
    return infos
