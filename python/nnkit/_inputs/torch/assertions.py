"""Tests of an input's values that change no result: they only raise, or only report."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import itertools
import linecache
import logging
import traceback
import warnings
from collections.abc import Iterator
from types import CodeType, FrameType

from nnkit._inputs.torch.calls import Call
from nnkit._inputs.torch.places import is_users

# What the arguments of a report may call.
_READERS = {"abs", "all", "any", "cpu", "detach", "float", "format", "int", "isfinite", "isinf"}
_READERS |= {"isnan", "item", "len", "max", "mean", "min", "repr", "size", "std", "str", "sum"}
_LOGGERS = {"debug", "info", "warning", "error", "critical"}


def harmless_answer(frame: FrameType) -> bool | None:
    """Return a truth for the frame's test that is right for every input that has a result."""
    code = list(dis.get_instructions(frame.f_code))
    ahead = [x for x in code if x.offset >= frame.f_lasti]
    jump, *rest = itertools.dropwhile(lambda x: x.opname in ("TO_BOOL", "EXTENDED_ARG"), ahead)
    if not (jump.opname.startswith("POP_JUMP") and jump.opname.endswith(("TRUE", "FALSE"))):
        return None
    jumps_on = jump.opname.endswith("TRUE")
    target = next(x for x in code if x.offset == jump.argval)
    branches = {jumps_on: target, not jumps_on: rest[0]}
    for truth, start in branches.items():
        if _raises(frame.f_code, start.offset):
            return None if is_handled(frame) else not truth
    if report := _reporting_if(frame, jump):
        return jumps_on != _is_within(target, report.body)
    return None


def is_handled(frame: FrameType) -> bool:
    """Return whether the user's code may catch an exception that leaves the frame."""
    return any(map(_handles, _callers(frame)))


def _callers(frame: FrameType) -> Iterator[FrameType]:
    """Yield the frames of the user's code that led here from the module's call."""
    for caller, _ in itertools.islice(traceback.walk_stack(frame), 1, None):
        if caller.f_code is Call.apply.__code__:
            return
        if is_users(caller.f_code.co_filename):
            yield caller


def _handles(frame: FrameType) -> bool:
    return not all(_raises(frame.f_code, x) for x in _handlers(frame.f_code, frame.f_lasti))


def _handlers(code: CodeType, offset: int) -> list[int]:
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return [x.target for x in entries if x.start <= offset < x.end]


def _raises(code: CodeType, start: int) -> bool:
    """Return whether every path from an offset leaves the function by an exception."""
    instructions = list(dis.get_instructions(code))
    index_of = {x.offset: index for index, x in enumerate(instructions)}
    pending, seen = [start], set()
    while pending:
        if (offset := pending.pop()) in seen:
            continue
        seen.add(offset)
        index = index_of[offset]
        name = instructions[index].opname
        if name.startswith(("RETURN", "YIELD")) or "BACKWARD" in name:
            return False
        # The handler of a `with` is taken to raise again, as all the usual ones do but `suppress`.
        leaves_with = name == "WITH_EXCEPT_START" and "suppress" not in code.co_names
        if leaves_with or name.startswith(("RAISE", "RERAISE")):
            pending += _handlers(code, offset)
            continue
        if instructions[index].opcode in dis.hasjrel:
            pending.append(instructions[index].argval)
        if name != "JUMP_FORWARD":
            pending.append(instructions[index + 1].offset)
    return True


def _reporting_if(frame: FrameType, jump: dis.Instruction) -> ast.If | None:
    """Return the `if` whose test has the jump, if all that it does is to print, warn or log."""
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    line = jump.positions.lineno if jump.positions else None
    for node in _ifs(source):
        if line and node.lineno <= line <= (node.test.end_lineno or 0) and not node.orelse:
            assigns = any(isinstance(x, ast.NamedExpr) for x in ast.walk(node))
            return node if not assigns and all(_reports(x, frame) for x in node.body) else None
    return None


@functools.lru_cache(maxsize=8)
def _ifs(source: str) -> list[ast.If]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.If)]
    except SyntaxError:
        return []


def _is_within(instruction: dis.Instruction, body: list[ast.stmt]) -> bool:
    at = instruction.positions or dis.Positions()
    start, end = (body[0].lineno, body[0].col_offset), body[-1].end_lineno or 0
    return start <= (at.lineno or 0, at.col_offset or 0) and (at.lineno or 0) <= end


def _reports(statement: ast.stmt, frame: FrameType) -> bool:
    if not (isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call)):
        return isinstance(statement, ast.Pass)
    inner = (x.func for x in ast.walk(call) if isinstance(x, ast.Call) and x is not call)
    if not all(getattr(x, "attr", getattr(x, "id", "")) in _READERS for x in inner):
        return False
    if isinstance(call.func, ast.Attribute) and call.func.attr in _LOGGERS:
        owner = _value(call.func.value, frame)
        return owner is logging or isinstance(owner, logging.Logger | logging.LoggerAdapter)
    function = _value(call.func, frame)
    return function is print or function is warnings.warn


def _value(node: ast.expr, frame: FrameType) -> object:
    """Return what a dotted name stands for, without running any code; or None."""
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_value(node.value, frame), node.attr, None)
    names = {**frame.f_builtins, **frame.f_globals, **frame.f_locals}
    return names.get(node.id) if isinstance(node, ast.Name) else None
