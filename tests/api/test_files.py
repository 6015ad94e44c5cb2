"""What nnkit writes arrives whole or not at all, and where the path leads."""

import os
import signal
import stat
import subprocess
import sys

import numpy as np
import onnx
import pytest

import nnkit
from nnkit._files import Sources
from support import parse

GRAPH = nnkit.Graph.load(parse("(float[1,3,8,8] x) => (y)", "y = Tanh(x)"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def posix(name):
    return pytest.param(name, marks=pytest.mark.posix)


@pytest.mark.parametrize("name", ["模型 é.onnx", "n" * 255, posix("caf\udce9.onnx")], ids=len)
def test_any_name_will_do(name, folder):
    GRAPH.save(name)
    assert [path.name for path in folder.iterdir()] == [name]
    assert nnkit.Graph.load(name).inputs == GRAPH.inputs


@pytest.mark.posix
def test_a_link_stays_and_its_file_keeps_its_permissions(folder):
    private, link = folder / "private.onnx", folder / "latest.onnx"
    private.touch(0o600)
    link.symlink_to(private)
    GRAPH.save(link)
    assert link.is_symlink()
    assert (private.read_bytes(), stat.S_IMODE(private.stat().st_mode)) == (GRAPH.to_onnx(), 0o600)


@pytest.mark.posix
def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        GRAPH.save("pipe")
        assert reader.read() == GRAPH.to_onnx()


def test_a_result_does_not_replace_what_it_was_made_from(folder, rng):
    x = rng.random((1, 3, 16, 16), np.float32)
    model = parse("(float[1,3,16,16] x) => (y)", "y = Mul(x, w)")
    for name in ("w", "unread"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(x, name))
    onnx.save(model, "00-import.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    np.save("x.npy", x)
    (folder / "npu.toml").write_text('base = "k230"')
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    program = nnkit.compile("00-import.onnx", calibration=".", target="npu.toml")
    graph = nnkit.Graph.load("00-import.onnx")
    for save, names in (
        (program.save, before),
        (program.scheme.save, before),
        (nnkit.legalize(graph).save, ["00-import.onnx", "w"]),
        (graph.save, ["w", "unread"]),
    ):
        for name in names:
            with pytest.raises(nnkit.InputError, match=f"cannot write '{name}'"):
                save(name)
    with pytest.raises(nnkit.InputError, match="the model itself"):
        nnkit.compile(graph, dump_dir=folder)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    graph.save("00-import.onnx")


@pytest.mark.parametrize("name", ["locked", posix("link"), "new/", "new/."])
def test_a_read_only_file_and_a_folders_name_are_refused(name, folder):
    (folder / "locked").touch(0o444)
    if name == "link":
        (folder / "link").symlink_to("locked")
    for result in (GRAPH, nnkit.compile(GRAPH), GRAPH.scheme):
        with pytest.raises(nnkit.FileError, match="read-only|a folder"):
            result.save(name)
    left = {path.name: path.stat().st_size for path in folder.iterdir()}
    assert left == dict.fromkeys(["locked", "link"] if name == "link" else ["locked"], 0)


@pytest.mark.slow
def test_a_program_too_large_to_load_is_not_saved(folder):
    g = nnkit.Graph()
    index = g.input("index", (1,), "int64")
    for first in range(2):
        weights = g.constant(np.arange(first, first + 2**28 + 2**20, dtype=np.int32))
        g.output(g.op("Gather", weights, index))
    with pytest.raises(nnkit.UnsupportedError, match="strip"):
        nnkit.compile(g).save("large.nnk")
    assert not list(folder.iterdir())


# A second thread is there to take the signal, and to send it while a file is half written.
TERMINATED = """
import os, signal, threading
from nnkit._files import write_file
def terminate():
    while not any(name.endswith(".part") for name in os.listdir()):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
threading.Thread(target=terminate, daemon=True).start()
while True:
    write_file("out", bytes(2**24))
"""


@pytest.mark.posix
def test_sigterm_leaves_no_half_written_file(folder):
    done = subprocess.run([sys.executable, "-B", "-c", TERMINATED], timeout=120, check=False)
    assert done.returncode == -signal.SIGTERM
    assert {path.name: path.stat().st_size for path in folder.iterdir()} == {"out": 2**24}


# Writing fails after 64 bytes of any file, as on a full disk. matplotlib has its cache by then.
CRAMPED = """
import resource, sys
import matplotlib.pyplot
from nnkit.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
print(*(main(line.split()) for line in sys.argv[1:]), file=sys.stderr)
"""


@pytest.mark.posix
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


@pytest.mark.parametrize(
    "name", ["a.pt2", "a.onnx", "a.nnk", "a.PNG", "a.npy", "a.json", posix("link")]
)
def test_no_output_replaces_a_file_of_another_kind(name, folder):
    program, path = nnkit.compile(GRAPH), folder / name
    if name == "link":
        path.symlink_to("a.jpg")
    content = b'{"format": "nnkit-scheme"}'
    writers = [GRAPH.save, program.save, program.scheme.save, program.estimate().save_trace]
    for suffix, write in zip([".onnx", ".nnk", ".json", None], writers, strict=True):
        path.write_bytes(content)
        if path.suffix == suffix:
            write(path)
        else:
            with pytest.raises(nnkit.InputError, match=f"{name}.*would replace it"):
                write(path)
        assert (path.read_bytes() == content) == (path.suffix != suffix)


@pytest.mark.skipif(os.name != "nt", reason="Windows has these ways to name a file")
def test_windows_names_one_file_in_many_ways(folder):
    (folder / "模型").mkdir()
    GRAPH.save("模型\\m.onnx")
    program = nnkit.compile("模型/m.onnx")
    whole = folder / "模型" / "m.onnx"
    for name in ("模型\\M.ONNX", whole, f"\\\\?\\{whole}", f"{folder.drive}模型\\m.onnx"):
        with pytest.raises(nnkit.InputError, match="the model itself"):
            program.save(name)
    with pytest.raises(nnkit.InputError, match="another output"):
        Sources().expect_room(["模型/new", "模型\\NEW"])
    with pytest.raises(nnkit.FileError, match="a folder"):
        program.save("new\\")
    program.save("NUL")
    with whole.open("rb"), pytest.raises(nnkit.FileError, match="cannot write"):
        GRAPH.save(whole)
    assert [path.name for path in folder.rglob("*")] == ["模型", "m.onnx"]


def test_a_loaded_program_alone_replaces_its_file():
    nnkit.compile(GRAPH).save("program")
    with pytest.raises(nnkit.InputError, match="it is the program"):
        nnkit.load("program").estimate().save_trace("program")
    nnkit.load("program").save("program", strip=True)
    for _ in range(2):
        nnkit.load("program").estimate().save_trace("trace.json")
