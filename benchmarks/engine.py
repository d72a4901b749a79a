"""The embedded engine beside `generate`: python -m benchmarks.engine [HOME]

HOME holds a finished demo project, which is run first if none is given. The engine answers every
request of its episodes, verdicts and proposals again. Transformers' `generate` then answers a
sample of those, one at a time, with as many tokens. Both get one thread, and CPU time is compared.
With --llama, the engine is set beside llama.cpp instead.
"""

import argparse
import asyncio
import random
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from transformers import AutoModelForCausalLM

from benchmarks import llama_cpp
from benchmarks.redo import read_work, redo
from massloop import Client
from massloop.adapters.home import Home
from massloop.adapters.models.embedded.network import engine_dtype
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import Model, Reply, Request
from massloop.adapters.models.template import encode, load_tokenizer
from massloop.domain.conversation import Message
from massloop.domain.settings import ModelSettings

TARGET = 5
Call = tuple[Request, Reply]


@dataclass
class HeardModel:
    model: Model
    calls: list[Call]

    async def chat(self, request: Request) -> Reply:
        reply = await self.model.chat(request)
        self.calls.append((request, reply))
        return reply

    async def context_tokens(self) -> int:
        return await self.model.context_tokens()


class HeardPool(ModelPool):
    def __init__(self, home: Home) -> None:
        super().__init__(home.artifacts(), home.folder("cache"))
        self.calls: list[Call] = []

    def open(self, settings: ModelSettings, adapter: str = "") -> Model:
        return HeardModel(super().open(settings, adapter), self.calls)


async def on_the_engine(home: Home, most: int | None) -> tuple[ModelSettings, list[Call], float]:
    """The time includes the services' own, and loading adapters, but not loading the base."""
    settings, pieces = read_work(home)
    pool = HeardPool(home)
    try:
        await pool.open(settings.model).chat(Request((Message(role="user", content="Hi"),), 1, 0))
        pool.calls.clear()
        started = time.process_time()
        await redo(pieces[:most], settings, home.artifacts(), pool)
        return settings.model, pool.calls, time.process_time() - started
    finally:
        await pool.close()


def sample_of(calls: list[Call], size: int) -> list[Call]:
    """One from each of `size` equal bands of length, so that the sample is like the whole."""
    ranked = sorted(calls, key=lambda call: call[1].input_tokens + 12 * call[1].output_tokens)
    size, draw = min(size, len(calls)), random.Random(0)
    return [ranked[int((band + draw.random()) * len(calls) / size)] for band in range(size)]


def with_generate(settings: ModelSettings, calls: list[Call]) -> float:
    """At its cheapest: greedy, with no grammar, and with no adapter, as if each were merged."""
    tokenizer = load_tokenizer(settings.name, settings.revision)
    model = AutoModelForCausalLM.from_pretrained(
        settings.name, revision=settings.revision, dtype=engine_dtype(torch.device("cpu"))
    )

    def generate(prompt: list[int], count: int) -> None:
        tokens = torch.tensor([prompt])
        with torch.inference_mode():
            written = model.generate(
                tokens,
                attention_mask=torch.ones_like(tokens),
                do_sample=False,
                min_new_tokens=count,
                max_new_tokens=count,
            )
        assert written.shape[1] == len(prompt) + count

    generate([0], 2)
    started = time.process_time()
    for request, reply in calls:
        prompt = encode(tokenizer, request.messages, request.tools, generation_prompt=True)
        generate(prompt, reply.output_tokens)
    return time.process_time() - started


def described(calls: list[Call]) -> str:
    read = sum(reply.input_tokens for _, reply in calls)
    written = sum(reply.output_tokens for _, reply in calls)
    return f"{len(calls)} requests, {read:,} tokens in, {written:,} out"


def measure(home: Home, most: int | None, sampled: int) -> float:
    torch.set_num_threads(1)
    settings, calls, ours = asyncio.run(on_the_engine(home, most))
    print(f"engine: {described(calls)}: {ours:.0f} s", flush=True)
    sample = sample_of(calls, sampled)
    seconds = with_generate(settings, sample)
    theirs = seconds * len(calls) / len(sample)
    print(f"generate: {described(sample)}: {seconds:.0f} s, so {theirs:.0f} s for all")
    print(f"the engine is {theirs / ours:.1f}x as fast; the target is {TARGET}x")
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", nargs="?", type=Path)
    parser.add_argument("--work", type=int, help="only the first so many pieces of work")
    parser.add_argument("--sample", type=int, default=30, help="requests for `generate`")
    parser.add_argument("--llama", type=Path, help="llama.cpp's source, built in its `build`")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="for --llama"
    )
    options = parser.parse_args()
    if torch.cuda.is_available():
        parser.error("CPU time says nothing of a GPU; set CUDA_VISIBLE_DEVICES to nothing")
    if options.llama:
        sys.exit(llama_cpp.measure(options.llama, options.model, Path("build/llama")) < 1)
    with TemporaryDirectory() as folder:
        home = options.home or Path(folder, "home")
        if not options.home:
            client = Client(home)
            client.run(client.init(Path(folder, "demo")))
        sys.exit(measure(Home.at(home), options.work, options.sample) < TARGET)


if __name__ == "__main__":
    main()
