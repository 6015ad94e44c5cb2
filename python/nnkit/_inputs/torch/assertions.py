"""Tests of an input's values that only guard against bad ones, as ``assert x.min() >= 0``."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Sequence
from types import FrameType


def answer_that_passes(frame: FrameType) -> bool | None:
    """Return the truth that the frame's test must find, if the other one can only raise.

    Every input for which torch gives a result takes that branch.
    """
    code = list(dis.get_instructions(frame.f_code))
    ahead = [x for x in code if x.offset >= frame.f_lasti]
    jump, *rest = itertools.dropwhile(lambda x: x.opname in ("TO_BOOL", "EXTENDED_ARG"), ahead)
    if not (jump.opname.startswith("POP_JUMP") and jump.opname.endswith(("TRUE", "FALSE"))):
        return None
    jumps_on = jump.opname.endswith("TRUE")
    if _raises(code, rest[0].offset):
        return jumps_on
    return not jumps_on if _raises(code, jump.argval) else None


def _raises(code: Sequence[dis.Instruction], start: int) -> bool:
    """Return whether every path from an offset ends in a raise."""
    reached, falls = {start}, False
    for each in code:
        if not (falls or each.offset in reached):
            continue
        if each.opname.startswith(("RETURN", "YIELD")) or "BACKWARD" in each.opname:
            return False
        if each.opcode in dis.hasjrel:
            reached.add(each.argval)
        falls = not each.opname.startswith(("RAISE", "RERAISE", "JUMP_FORWARD"))
    return True
