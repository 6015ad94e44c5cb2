"""Every primitive has all its parts. A failure says what to write, and where.

These read the source. A missing function stops the extension from loading, and so conftest.py:
then run `pytest --noconftest tests/project/test_primitives.py`.
"""

import functools
import re
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[2] / "csrc"


@functools.cache
def source(*folders):
    paths = [path for folder in folders for path in sorted((CSRC / folder).rglob("*.c"))]
    return "".join(path.read_text() for path in paths)


def listed(macro):
    header = (CSRC / "ir" / "primitives.h").read_text().replace("\\\n", "")
    return re.findall(r"\bX\((\w+)\)", re.search(rf"#define {macro}\(X\)(.*)", header)[1])


LOWERED, DECOMPOSED, HOST = (listed(f"NNK_{how}_OPS") for how in ("LOWERED", "DECOMPOSED", "HOST"))
PRIMITIVES = [*listed("NNK_OPS"), *LOWERED, *DECOMPOSED, *HOST]


def record_of(name):
    found = re.search(rf"const nnk_op nnk_op_{name} = \{{(.*?)\}};", source("ir/ops"), re.DOTALL)
    assert found, f"write `const nnk_op nnk_op_{name}` in a file of csrc/ir/ops"
    return dict(re.findall(r"\.(\w+) = ([^,\n]+)", found[1]))


def test_every_record_is_listed_once():
    records = re.findall(r"const nnk_op nnk_op_(\w+) =", source("ir/ops"))
    wrong = [name for name in records if PRIMITIVES.count(name) != 1]
    assert records
    assert not wrong, f"put each of {wrong} in exactly one list of csrc/ir/primitives.h"


@pytest.mark.parametrize("name", PRIMITIVES)
def test_the_record_is_complete(name):
    record = record_of(name)
    needed = {"name", "engine", "infer"}
    if "max_inputs" in record and name not in DECOMPOSED:
        needed.add("reference")
    if name in HOST:
        needed.add("host_call")
    missing = sorted(needed - record.keys())
    assert not missing, f"nnk_op_{name} needs {missing}; csrc/ir/op.h says what each is"
    assert record["name"] == f'"{name}"', f'set .name = "{name}": graph files store it'
    assert (record["engine"] == "NNK_ENGINE_HOST") == (name in HOST), (
        f"{name} must have NNK_ENGINE_HOST if it is in NNK_HOST_OPS, and only then"
    )


@pytest.mark.parametrize("name", PRIMITIVES)
def test_it_can_be_written_as_onnx(name):
    defined = f"*nnk_write_{name}(nnk_writer *w) {{" in source("onnx/write")
    assert defined, f"write nnk_write_{name} in csrc/onnx/write; it may just call nnk_out_refuse"


@pytest.mark.parametrize("name", LOWERED)
def test_it_is_lowered(name):
    defined = f"nnk_lower_{name}(nnk_lowering *lw) {{" in source("tiling/lower")
    assert defined, f"write nnk_lower_{name} in csrc/tiling/lower"


@pytest.mark.parametrize("name", DECOMPOSED)
def test_it_is_decomposed(name):
    passes = source("passes")
    rooted = re.findall(rf"const nnk_pass (\w+) = \{{[^}}]*\.root = &nnk_op_{name}\b", passes)
    assert rooted, f"write a pass in csrc/passes/decompose with .root = &nnk_op_{name}"
    run = re.findall(r"&(\w+)", re.search(r"decomposition\[\] = \{(.*?)\}", passes, re.DOTALL)[1])
    assert set(rooted) & set(run), f"list {rooted[0]} in `decomposition`, in passes/pipelines.c"


def test_the_operator_manual_names_only_primitives():
    from nnkit import _core

    unknown = [
        f"{operator}: {name}"
        for operator, _, _, _, names, _ in _core.operators()
        for name in names.split()
        if name not in PRIMITIVES
    ]
    assert not unknown, "correct these rows in csrc/onnx/ops"
