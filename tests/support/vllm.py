"""`python -m tests.support.vllm GATE FLAGS`: a scripted server for `massloop serve model`.

While the file GATE exists it holds agents' calls, and prints a line for each.
"""

import argparse
import os
import sys
import threading
import time
from pathlib import Path

from massloop.adapters.home import Home
from massloop.adapters.models.fetch_adapters import AdapterCache
from massloop.adapters.models.published import NAMESPACE, Published
from tests.support.openai_server import OpenAIServer
from tests.support.project import capable_model


def install(folder, gate):
    """Makes `folder/vllm`."""
    root = Path(__file__).parents[2]
    script = (
        f'#!/bin/sh\ncd "{root}" && exec "{sys.executable}" -m tests.support.vllm "{gate}" "$@"\n'
    )
    (folder / "vllm").write_text(script)
    (folder / "vllm").chmod(0o755)


class Server(OpenAIServer):
    def _route(self, path, body, authorization):
        return "" if path == "/health" else super()._route(path, body, authorization)


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("gate", type=Path)
    parser.add_argument("--served-model-name", nargs="+")
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    parser.add_argument("--max-lora-rank", type=int)
    flags, home = parser.parse_known_args()[0], Home.at()

    def script(request):
        os.write(1, f"call {request['model']}\n".encode())
        if "tools" in request and flags.gate.exists():
            os.write(1, b"held\n")
            while flags.gate.exists():
                time.sleep(0.1)
        return capable_model(request)

    published, folder = Published(home.key_values(NAMESPACE)), home.folder("cache") / "served"
    with Server(
        script,
        model=flags.served_model_name[0],
        key=os.environ["VLLM_API_KEY"],
        host=flags.host,
        port=flags.port,
        adapter_cache=AdapterCache(home.artifacts(), published, folder, flags.max_lora_rank),
    ):
        threading.Event().wait()


if __name__ == "__main__":
    main()
