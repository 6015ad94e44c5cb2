"""The compilers of chips' vendors. The core has each one's rules, and a package here runs it."""

from __future__ import annotations

from typing import NamedTuple

from nnkit import _core
from nnkit._target import Target


class Rule(NamedTuple):
    name: str
    primitives: str
    sentence: str
    remedy: str
    evidence: str


class Vendor(NamedTuple):
    name: str
    evidence: str
    rules: list[Rule]

    @staticmethod
    def of(target: Target) -> Vendor | None:
        """Return the compiler that a target's real chip needs, if it needs one."""
        if (found := _core.vendor(target)) is None:
            return None
        name, evidence, rules = found
        return Vendor(name, evidence, [Rule(*row) for row in rules])
