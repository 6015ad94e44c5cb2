"""Builds the extension module. The rest of the packaging is in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FLAGS = [
    "-std=c11",
    "-O2",
    "-g0",
    "-ffp-contract=off",  # a fused multiply-add would give other bits on other CPUs
    "-fno-math-errno",
    "-fvisibility=hidden",
]


class ParallelBuild(build_ext):
    """Compiles the files of one extension side by side, which setuptools does not."""

    def build_extensions(self):
        compile_files = self.compiler.compile

        def compile_in_parallel(sources, **options):
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                objects = pool.map(lambda source: compile_files([source], **options), sources)
                return [path for paths in objects for path in paths]

        self.compiler.compile = compile_in_parallel
        super().build_extensions()


def files(pattern):
    return sorted(str(path) for path in Path("csrc").rglob(pattern) if path.parts[1] != "tools")


core = Extension(
    "nnkit._core",
    sources=files("*.c"),
    depends=files("*.h"),
    include_dirs=["csrc", "csrc/include", numpy.get_include()],
    define_macros=[("_DEFAULT_SOURCE", "1"), ("NNK_API", "")],
    libraries=["m", "pthread"],
    extra_compile_args=FLAGS,
)
setup(ext_modules=[core], cmdclass={"build_ext": ParallelBuild})
