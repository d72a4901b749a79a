"""What a real vLLM's prefix cache counts for some requests.

The counts depend on tokens alone, so it serves one layer of random weights with the real tokenizer.
`massloop serve model` starts it, as it would any model. The flags and variables suit its CPU build.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from benchmarks.deployment import MODEL
from tests.support.project import Cli

VLLM_BLOCK = 32
"""Tokens. The CPU build takes no smaller block."""
CONTEXT_TOKENS = 65_536
FLAGS = f"--dtype float32 --enforce-eager --max-num-seqs 1 --block-size {VLLM_BLOCK}"
VARIABLES = {"DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
VARIABLES |= {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Vllm:
    def __init__(self, address):
        from openai import OpenAI

        self._metrics = f"http://{address}/metrics"
        self._client = OpenAI(base_url=f"http://{address}/v1", api_key="none", max_retries=0)

    def counters(self):
        """Tokens looked up in the cache so far, and tokens found."""
        page = DIRECT.open(self._metrics).read().decode()
        found = re.findall(r"^vllm:prefix_cache_(queries|hits)_total\S* (\S+)", page, re.MULTILINE)
        return [round(float(dict(found)[name])) for name in ("queries", "hits")]

    def count(self, request):
        """What one chat request adds to the counters. A grammar is no part of the prompt."""
        body = {key: request[key] for key in ("model", "messages", "tools") if key in request}
        return self._counted("/chat/completions", body | {"tool_choice": "none"})[0]

    def serves_a_reply(self, length=64):
        """Whether the blocks that it writes serve a later prompt that goes on from them."""
        prompt = list(range(1_000, 1_000 + length))
        writing = {"max_tokens": length + 1, "ignore_eos": True, "return_token_ids": True}
        _, answer = self._counted("/completions", {"prompt": prompt, **writing})
        later = [*prompt, *answer["choices"][0]["token_ids"]]
        (_, hits), _ = self._counted("/completions", {"prompt": later})
        return hits == 2 * length

    def _counted(self, path, body):
        before = after = self.counters()
        body = {"model": MODEL, "max_tokens": 1, **body}
        answer = self._client.post(path, cast_to=object, body=body)
        while after == before:
            after = self.counters()
        return (after[0] - before[0], after[1] - before[1]), answer


@contextmanager
def real_vllm(python, tokenizer):
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as free:
        folder, address = Path(name), f"127.0.0.1:{free.getsockname()[1]}"
        free.close()
        model = {"name": MODEL, "base": str(_tiny_model(folder / "model", tokenizer))}
        model |= {"url": f"http://{address}/v1", "api_key_env": "NO_KEY"}
        config = {"model": model, "training": {"enabled": False}}
        (folder / "model.yaml").write_text(yaml.safe_dump(config))
        command = ("serve", "model", "model.yaml", "--listen", address, "--python", python)
        with (folder / "log").open("w") as log:
            streams = {"stdout": log, "stderr": subprocess.STDOUT, "start_new_session": True}
            process = Cli(folder, **VARIABLES).start(*command, "--", *FLAGS.split(), **streams)
        try:
            server = Vllm(address)
            while not _answers(server):
                if process.poll() is not None:
                    sys.exit(f"vLLM did not start:\n{(folder / 'log').read_text()[-5_000:]}")
                time.sleep(1)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _answers(server):
    with suppress(OSError):
        return server.counters()
    return None


def _tiny_model(folder, tokenizer):
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": len(tokenizer)}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(max_position_embeddings=CONTEXT_TOKENS, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer.name_or_path).save_pretrained(folder)
    return folder
