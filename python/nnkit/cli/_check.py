"""List every problem and host fallback of a model on a target.

The exit code is 1 if the model does not compile.

  nnkit check model.onnx --target k230
"""

from __future__ import annotations

import argparse
import dataclasses
import json

import nnkit
from nnkit.cli import _options, _terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_model(parser, "cpu")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    report = nnkit.check(args.model, **_options.model_options(args))
    if args.json:
        findings = [dataclasses.asdict(finding) for finding in report.findings]
        print(json.dumps({"ok": report.ok, "findings": findings}, indent=2))
    else:
        _terminal.show(report)
    return 0 if report.ok else 1
