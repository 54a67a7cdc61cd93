"""Answers prompts with a vLLM that has no route for decisions.

rivals_vllm.py MODEL PORT PRECISION CACHE

It is given tokens, and its clock starts once a picture is decoded, so its times leave out what the others' include.
"""

import asyncio
import math
import os
import sys
import time
import uuid
from typing import Any

os.environ.update(
    VLLM_USE_DEEP_GEMM="0", VLLM_USE_FLASHINFER_SAMPLER="0", VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1"
)

from aiohttp import web
from vllm import AsyncEngineArgs, SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM

from jobs import Json, images_of
from pictures import open_image


def open_engine(model: str, precision: str, cache: str) -> Any:
    settings = AsyncEngineArgs(
        model=model,
        quantization="fp8" if precision == "fp8" else None,
        enable_prefix_caching=cache == "cached",
        max_model_len=16384,
        max_num_batched_tokens=16384,
        max_num_seqs=64,
        kv_cache_memory_bytes=5 << 30,
        gpu_memory_utilization=0.05,  # only its check of free memory reads this
        limit_mm_per_prompt={"image": 1, "video": 0},
        mm_processor_cache_gb=0,
        skip_mm_profiling=True,
        gdn_prefill_backend=os.environ.get("S1Q_TEST_VLLM_DELTA", "triton"),
        compilation_config={"cudagraph_capture_sizes": [64, 128, 224, 384, 512, 720, 1024, 2048]},
        disable_log_stats=True,
    )
    return AsyncLLM.from_engine_args(settings)


async def application(model: str, precision: str, cache: str) -> Any:
    engine = open_engine(model, precision, cache)

    async def ask(ids: list[int], labels: list[int], extras: Json) -> Json:
        settings = SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=labels, detokenize=False)
        outputs = [
            one async for one in engine.generate({"prompt_token_ids": ids, **extras}, settings, uuid.uuid4().hex)
        ]
        weights = [math.exp(outputs[-1].outputs[0].logprobs[0][label].logprob) for label in labels]
        return {"probabilities": {label: weight / sum(weights) for label, weight in zip(labels, weights, strict=True)}}

    async def decide(request: Any) -> Any:
        job = await request.json()
        pictures = [open_image(data) for data in images_of(job)]
        extras, started = {"multi_modal_data": {"image": pictures}} if pictures else {}, time.perf_counter()
        answers = await asyncio.gather(*(ask(ids, labels, extras) for ids, labels in job["prompts"]))
        return web.json_response({"answers": dict(enumerate(answers)), "ms": 1000 * (time.perf_counter() - started)})

    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/v1/systemone", decide)
    return app


if __name__ == "__main__":
    web.run_app(application(sys.argv[1], *sys.argv[3:]), host="127.0.0.1", port=int(sys.argv[2]), access_log=None)
