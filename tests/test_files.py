"""What nnkit writes arrives whole or not at all, and where the path leads."""

import os
import stat
import subprocess
import sys

import pytest

import nnkit
from support import parse

GRAPH = nnkit.Graph.load(parse("(float[1,3,8,8] x) => (y)", "y = Tanh(x)"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["模型 é.onnx", "n" * 255, "caf\udce9.onnx"], ids=len)
def test_any_name_will_do(name, folder):
    GRAPH.save(name)
    assert [path.name for path in folder.iterdir()] == [name]
    assert nnkit.Graph.load(name).inputs == GRAPH.inputs


def test_a_link_stays_and_its_file_keeps_its_permissions(folder):
    private, link = folder / "private.onnx", folder / "latest.onnx"
    private.touch(0o600)
    link.symlink_to(private)
    GRAPH.save(link)
    assert link.is_symlink()
    assert (private.read_bytes(), stat.S_IMODE(private.stat().st_mode)) == (GRAPH.to_onnx(), 0o600)


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        GRAPH.save("pipe")
        assert reader.read() == GRAPH.to_onnx()


# Writing fails after 64 bytes of any file, as on a full disk. matplotlib has its cache by then.
CRAMPED = """
import resource, sys
import matplotlib.pyplot
from nnkit.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
print(*(main(line.split()) for line in sys.argv[1:]), file=sys.stderr)
"""


def test_a_write_that_fails_leaves_the_old_file(folder):
    GRAPH.save("m.onnx")
    lines = [
        "compile m.onnx -o old.nnk",
        "legalize m.onnx -o old.onnx",
        "simulate m.onnx --trace old.json",
        "simulate m.onnx --plot old.png",
    ]
    old = {line.split()[-1]: b"old" for line in lines}
    for name, content in old.items():
        (folder / name).write_bytes(content)
    command = [sys.executable, "-B", "-c", CRAMPED, *lines]
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert errors.count("cannot write 'old.") == 4
    assert errors.endswith("1 1 1 1\n")
    assert {path.name: path.read_bytes() for path in folder.glob("[!m]*")} == old
