"""Brings up flash-linear-attention's chunked delta rule from its wheel, tuned, as quickly as it can.

Left alone, its autotuners compile some sixty kernel variants one after another. Here several processes fill
Triton's disk cache at once, and the autotuners then time every variant as usual.
"""

import gc
import importlib
import json
import multiprocessing
import os
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch

from shapes import DELTA_HEAD

COMPILERS = 6
MOST_VARIANTS = 25  # of any one kernel in the forward pass


def import_rule(package: Path) -> Any:
    sys.path.append(str(package))
    rule = importlib.import_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule
    # This streaming kernel would compile and tune its 25 variants again for every 2,048 tokens of length.
    importlib.import_module("fla.modules.l2norm").l2norm_fwd_kernel.keys = ["D"]
    return rule


def run_once(rule: Any, heads: int, length: int) -> None:
    """Calls the rule with the types that Transformers passes, which choose the kernels."""
    query, key, value = (torch.randn(1, length, heads, DELTA_HEAD, device="cuda").bfloat16() for _ in range(3))
    gates = torch.rand(1, length, heads, device="cuda")
    rule(query, key, value, g=-gates, beta=gates.bfloat16(), use_qk_l2norm_in_kernel=True)
    torch.cuda.synchronize()


def compile_share(package: Path, heads: int, length: int, share: int) -> None:
    from triton.runtime import Autotuner

    rule = import_rule(package)
    variants = [(tuner, tuner.configs) for tuner in gc.get_objects() if issubclass(type(tuner), Autotuner)]
    for index in range(share, MOST_VARIANTS, COMPILERS):
        for tuner, configs in variants:
            if index < len(configs) or index == share:
                tuner.configs = [configs[index % len(configs)]]
        run_once(rule, heads, length)


class DeltaRule:
    """Starts compiling when it is made."""

    def __init__(self, wheel: Path, model: Path, tuning_length: int) -> None:
        self.package = Path(tempfile.gettempdir()) / wheel.stem
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.package)
        # Otherwise torch.compile would move the cache away from the one that the compilers fill.
        os.environ.setdefault("TRITON_CACHE_DIR", str(self.package / "triton"))
        heads = json.loads((model / "config.json").read_text())["text_config"]["linear_num_value_heads"]
        self.size = (heads, tuning_length)
        context = multiprocessing.get_context("spawn")
        self.compilers = [
            context.Process(target=compile_share, args=(self.package, *self.size, share)) for share in range(COMPILERS)
        ]
        for compiler in self.compilers:
            compiler.start()

    def tuned(self) -> Any:
        """Waits for the compilers. One that failed only leaves its variants to the autotuners."""
        rule = import_rule(self.package)
        for compiler in self.compilers:
            compiler.join()
        run_once(rule, *self.size)
        return rule
