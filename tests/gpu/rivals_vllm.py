"""Answers prompts with a vLLM that has no route for decisions.

rivals_vllm.py MODEL PORT PRECISION SETTING

A request is a list of jobs, as tokens. The engine runs in this process and the clock starts once the pictures are
decoded, so vLLM's times leave out the HTTP, the tokenizing and the decoding that the other engines' include.
"""

import base64
import gc
import io
import itertools
import json
import math
import os
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

os.environ.update(
    OMP_NUM_THREADS="8",  # it would prepare a picture with one
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_HOST_IP="127.0.0.1",
    VLLM_NO_USAGE_STATS="1",
    VLLM_USE_DEEP_GEMM="0",
    VLLM_USE_FLASHINFER_SAMPLER="0",
)

from PIL import Image
from vllm import EngineArgs, LLMEngine, SamplingParams
from vllm.v1.worker import gpu_worker

IN_FLIGHT = 64
GRAPHS = {"cudagraph_mode": "PIECEWISE"}  # its full graphs are for decoding alone
# The sizes of the graphs and blocks are those that suit the rows. Each setting has one of vLLM's two delta rules.
SETTINGS: dict[str, dict[str, Any]] = {
    "uncached": {
        "enable_prefix_caching": False,
        "gdn_prefill_backend": "flashinfer",
        "language_model_only": True,  # fuses attention's norms, rotation and gate
        "kv_cache_memory_bytes": 11 << 29,
        "compilation_config": GRAPHS | {"cudagraph_capture_sizes": [64, 224, 720, 2048, 2240, 4096]},
    },
    "cached": {
        "enable_prefix_caching": True,
        "block_size": 992,  # a pass stops at a block's end. By default one would fall among a page's new tokens.
        "gdn_prefill_backend": "triton",
        "limit_mm_per_prompt": {"image": 1, "video": 0},
        "kv_cache_memory_bytes": 5 << 29,
        "compilation_config": GRAPHS
        | {
            "cudagraph_capture_sizes": [64, 128, 224, 384, 528, 720, 800, 928, 1024, 1984, 2240],
            "cudagraph_mm_encoder": True,
            "encoder_cudagraph_token_budgets": [880, 2040],
            "encoder_cudagraph_max_vision_items_per_batch": 1,
        },
    },
}


def open_engine(model: str, precision: str, setting: str) -> Any:
    gpu_worker.kernel_warmup = lambda _: None  # minutes of other models' kernels. The untimed jobs compile ours.
    arguments = EngineArgs(
        model=model,
        quantization="fp8" if precision == "fp8" else None,
        max_model_len=16384,
        max_num_batched_tokens=16384,
        max_num_seqs=IN_FLIGHT,
        gpu_memory_utilization=0.05,  # only its check of free memory reads this
        mm_processor_cache_gb=0,
        skip_mm_profiling=True,
        disable_log_stats=True,
        **SETTINGS[setting],
    )
    return LLMEngine.from_engine_args(arguments)


def prompt_of(ids: list[int], images: list[str]) -> dict[str, Any]:
    if not images:
        return {"prompt_token_ids": ids}
    pictures = [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB") for url in images]
    names = [uuid.uuid4().hex for _ in images]  # saves hashing them
    return {"prompt_token_ids": ids, "multi_modal_data": {"image": pictures}, "multi_modal_uuids": {"image": names}}


def decide(engine: Any, jobs: list[dict[str, Any]]) -> dict[str, Any]:
    asked = [(prompt_of(ids, job["images"]), labels) for job in jobs for ids, labels in job["prompts"]]
    waiting, outputs = enumerate(asked), dict[int, Any]()
    started = time.perf_counter()
    while len(outputs) < len(asked):
        for index, (prompt, labels) in itertools.islice(waiting, IN_FLIGHT - engine.get_num_unfinished_requests()):
            wanted = SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=labels, detokenize=False)
            engine.add_request(str(index), engine.renderer.render_cmpl([prompt])[0], wanted)
        outputs |= {int(output.request_id): output for output in engine.step() if output.finished}
    ms = 1000 * (time.perf_counter() - started)
    answers = []
    for index, (_, labels) in enumerate(asked):
        weights = [math.exp(outputs[index].outputs[0].logprobs[0][label].logprob) for label in labels]
        answers.append([weight / sum(weights) for weight in weights])
    return {"ms": ms, "answers": answers, "usage": {"cached_tokens": outputs[len(asked) - 1].num_cached_tokens}}


def serve(engine: Any, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            reply = decide(engine, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    gc.freeze()  # as its own server does
    HTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    serve(open_engine(sys.argv[1], *sys.argv[3:]), int(sys.argv[2]))
