"""The extension module, in the order of NNK_PY_FILES in csrc/bindings/binding.h."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias, TypedDict, final

import numpy as np
from numpy.typing import NDArray

from nnkit._target import Target

VERSION: str

# target.c

def target_names() -> list[str]: ...
def instruction_sets() -> tuple[str, list[str]]: ...
def builtin_target(name: str, /) -> list[tuple[str, Any]]: ...
def verify_target(target: Target, /) -> None: ...
def figures(target: str, /) -> list[tuple[str, str, str | None]]: ...  # name, meaning, provenance
def rules(target: Target, /) -> list[tuple[str, str, str, str]]: ...  # name, engine, limit, beyond
def engine_of(primitive: str, /) -> str: ...
def operators() -> list[tuple[str, int, str, str, str, str]]: ...  # as nnk_onnx_operator

# graph.c

# The PSNR, whether ranges are placeholders, and an nnk_calibration.
Quality: TypeAlias = tuple[
    float, bool, tuple[int, int, float, float, float, int, float, float | None]
]

_Port: TypeAlias = tuple[str, list[int | str], str]  # name, shape, dtype
_Reference: TypeAlias = tuple[int, str]  # node id, declared dtype
_Value: TypeAlias = tuple[int, str, list[int | str]]  # the same, and its shape

@final
class Graph:
    def add_input(self, name: str, dtype: str, shape: tuple[int | str, ...], /) -> _Value: ...
    def add_output(self, name: str, value: _Reference, /) -> None: ...
    def add_node(
        self,
        opset: int,
        op_type: str,
        name: str,
        inputs: tuple[_Reference | None, ...],
        input_names: tuple[str, ...],
        output_names: tuple[str, ...],
        attributes: tuple[tuple[str, NDArray[Any] | tuple[float | str, ...]], ...],
        /,
    ) -> list[_Value | None]: ...
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def quality(self) -> Quality: ...
    def state(self) -> list[int]: ...  # by input: the output that feeds it back, or -1
    def feed_back(self, input: str, output: str, /) -> None: ...
    def copy(self) -> Graph: ...  # shares the constants
    def run_pass(self, name: str, target: Target | None, /) -> tuple[bool, str]: ...  # on a copy
    def simplify(self) -> None: ...
    def tensor_names(self) -> list[str]: ...
    def text(self) -> str: ...
    def to_onnx(self, opset: int, /) -> bytes: ...

def passes() -> list[tuple[str, str]]: ...

# compile.c

InputSpec: TypeAlias = tuple[str | None, NDArray[np.int64] | None, NDArray[Any] | None, bool]
ModelSource: TypeAlias = tuple[
    bytes | None, bytes | None, Graph | None, tuple[InputSpec, ...], tuple[str, ...]
]

def load_graph(model: ModelSource, /) -> Graph: ...
def check(
    model: ModelSource, target: Target, /
) -> list[tuple[str, Literal["error", "warning"], str, str]]: ...

# Rewrites `graph`. `quantize` is None, or a capsule named "nnk_quantize_options".
GRAPH_ATTACHED: int
GRAPH_CONSUMED: int

def compile(
    graph: Graph,
    target: Target,
    optimize: int,
    dump_dir: bytes | None,
    quantize: object,
    float16: bool = False,
    fate: int = ...,  # by default the graph is not attached
    /,
) -> Program: ...

# files.c

MODEL_ROLE: str
ONNX_FILE: str
PROGRAM_FILE: str
KMODEL_FILE: str
SCHEME_FILE: str
TRACE_FILE: str
PAGE_FILE: str
_Claim: TypeAlias = tuple[bytes, str]  # path, role

def write_file(path: bytes, content: bytes, /) -> None: ...
def graph_files(graph: Graph, /) -> list[_Claim]: ...
def model_files(path: bytes, /) -> list[_Claim]: ...
def expect_kind(path: bytes, kind: str, /) -> None: ...
def expect_room(
    inputs: tuple[_Claim, ...], outputs: tuple[bytes, ...], dump_dir: bytes | None, /
) -> None: ...
def hold_signals() -> None: ...
def release_signals() -> None: ...
def waiting_signal() -> int: ...

# program.c

UNCALIBRATED: str

@final
class Program:
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def layers(
        self,
    ) -> list[tuple[str, str, str, str, tuple[int, int, int], int, str, str, int]]: ...
    def target(self) -> list[tuple[str, Any]]: ...
    def is_planned(self) -> bool: ...
    def quality(self) -> Quality: ...
    def has_graph(self) -> bool: ...
    def state(self) -> list[int]: ...  # as a graph's
    def has_open_sizes(self) -> bool: ...
    def allows_float16(self) -> bool: ...
    def warn_of_float16(self) -> None: ...  # if it does, and this CPU has none
    def other_sizes(self) -> list[Program]: ...
    # For both of these, the two are packed, and the borrower has not run yet.
    def share_weights(self, lender: Program, /) -> None: ...
    def add_size(self, borrower: Program, /) -> None: ...
    def pack(self) -> None: ...  # a compiled program cannot run until then
    def graph(self) -> Graph: ...  # a new copy of the attached one
    def encode(self, graph: Graph | None, strip: bool, /) -> bytes: ...
    def save(self, path: bytes, graph: Graph | None, strip: bool, /) -> None: ...

def load_program(path: bytes | None, content: bytes | None, /) -> Program: ...

# context.c

_Arrays: TypeAlias = tuple[NDArray[Any], ...]

@final
class Context:
    def __init__(self, program: Program, threads: int, /) -> None: ...
    def run(self, inputs: _Arrays, outputs: _Arrays, /) -> None: ...
    def profile(self, inputs: _Arrays, outputs: _Arrays, /) -> NDArray[np.float64]: ...

# simulate.c

class Timing(TypedDict):
    cycles: int
    seconds: float
    dram_bytes: int
    dram_footprint: int
    scratchpad_peak: int
    first_not_finite: int
    npu_calls: int
    planned: bool
    layers: list[tuple[int, int, int]]  # compute cycles, memory cycles, DRAM bytes
    idle_cycles: list[int]  # of the MAC array, in each layer of a plan
    groups: list[tuple[int, int, int]]  # begin, end, scratchpad bytes
    events: list[tuple[str, int, int, int, int]]  # lane, layer, begin, end, busy
    trace: str

def simulate(
    program: Program, inputs: _Arrays, outputs: _Arrays, watch_finite: bool, /
) -> Timing: ...
def estimate(program: Program, /) -> Timing: ...

# Each layer is its name, its call, and the members of nnk_work.
def estimate_plan(
    target: Target,
    layers: tuple[tuple[str, int, tuple[float, ...]], ...],
    tensor_bytes: float,
    file_bytes: float,
    /,
) -> Timing: ...

# quantize.c

Choice: TypeAlias = tuple[str, int, int, float, float, bytes | None, int]  # the last is its remedy
_Read: TypeAlias = Callable[[int], _Arrays | None]  # keeps the arrays alive until its next call

def option_table() -> list[tuple[str, str, str, list[str], float, str]]: ...  # as Option
def quantize_options(
    graph: Graph,
    read: _Read | None,
    count: int,
    values: dict[str, float],
    choices: tuple[Choice, ...],
    metric: Callable[[list[bytearray], list[bytearray]], float] | None,
    min_metric: float,
    threads: int,
    /,
) -> object: ...
def quantize(graph: Graph, target: Target, options: object, /) -> Graph: ...
def scheme(graph: Graph, /) -> list[Choice]: ...

# compare.c

_ComparedLayer: TypeAlias = tuple[str, str, str, int, int, float, float, float, float, float]
_ComparedOutput: TypeAlias = tuple[str, float, float, float, float, float, int, float]

# `reference` keeps its arrays alive until its next call. `show` gets each result and reference.
def compare(
    program: Program,
    compiled: Graph,
    model: Graph,
    read: _Read,
    count: int,
    reference: Callable[[list[bytearray]], _Arrays | None],
    show: Callable[[list[bytearray]], object],
    threads: int,
    /,
) -> tuple[list[_ComparedLayer], list[_ComparedOutput]]: ...
def clipping_watcher(compiled: Graph, /) -> object: ...
def warn_of_clipping(watcher: object, inputs: _Arrays, /) -> None: ...
def keep(
    compiled: Graph, model: Graph | None, inputs: _Arrays, names: tuple[str, ...], /
) -> list[tuple[list[int], str, bytearray]]: ...

# Each run is a sample's inputs, its results and its references.
def tally(model: Graph, runs: Iterable[tuple[_Arrays, ...]], /) -> list[_ComparedOutput]: ...

# ops.c

def strided(
    operation: str, a: NDArray[Any], b: NDArray[Any], alpha: NDArray[Any], out: NDArray[Any], /
) -> tuple[int, int, int, str, str, str]: ...

# vendor.c

SchemeEntry: TypeAlias = tuple[str, str, float, float, int]  # name, type, low, high, channels

def legalize(graph: Graph, target: Target, /) -> Graph: ...
def hand_off(graph: Graph) -> tuple[bytes, list[SchemeEntry]]: ...
def computing_nodes(graph: Graph, /) -> list[tuple[str, str]]: ...
def cut_tail(graph: Graph, /) -> tuple[Graph, Graph] | None: ...
def excerpt(graph: Graph, begin: int, end: int, /) -> Graph: ...
def vendor(target: Target) -> tuple[str, str, list[tuple[str, str, str, str, str]]] | None: ...

# ---- Frames

# Format, size, mean, std, then the indices of order, layout, matrix, full_range, fit and clip.
ImageFields: TypeAlias = tuple[
    int, tuple[int, int], tuple[float, ...], tuple[float, ...], tuple[float, ...], tuple[int, ...]
]

def check_spec(spec: ImageFields, /) -> None: ...
def placement(
    spec: ImageFields, size: tuple[int, int], /
) -> tuple[tuple[int, ...], tuple[int, ...]]: ...
def convert_image(
    spec: ImageFields,
    frame: NDArray[Any],
    tensor: NDArray[Any],
    scale: float,
    zero_point: int,
    encoding: bool,
    /,
) -> None: ...
def add_frame(graph: Graph, name: str | None, spec: ImageFields, output: bool, /) -> None: ...

_Frame: TypeAlias = tuple[ImageFields, tuple[int, int], int]  # with its tensor's size and channels

def program_frame(program: Program, index: int, output: bool, /) -> _Frame | None: ...
def graph_frame(graph: Graph, index: int, /) -> _Frame | None: ...
