"""A scripted OpenAI-compatible server on loopback, which behaves as vLLM does.

    with OpenAIServer(lambda request: tool_call("finish", report="done")) as server:
        settings = ModelSettings(name="scripted", url=server.url)

The script gets the JSON of each chat request, on the request's own thread, and returns one of:

- text, which becomes the content;
- a dict of the message's fields (content, tool_calls, reasoning ...), which may also set
  finish_reason, logprobs, token_ids, usage, model and the prompt's whole prompt_logprob;
- a Refusal, or a Raw answer.
"""

import itertools
import json
import math
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from massloop.domain.names import base_name

_CALL_NUMBERS = itertools.count()


@dataclass
class Refusal:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """A body that is sent as it is."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def tool_call(name, /, **arguments):
    """Parts that call one tool."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{next(_CALL_NUMBERS)}", "type": "function", "function": function}
    return {"tool_calls": [call]}


def logprobs(*tokens):
    """The logprobs part, from texts, or {text: probability} with the sampled one first."""
    entries = []
    for token in tokens:
        chances = {token: 1} if isinstance(token, str) else token
        top = [{"token": text, "logprob": math.log(chance)} for text, chance in chances.items()]
        entries.append({**top[0], "top_logprobs": top})
    return {"content": entries}


class OpenAIServer:
    def __init__(
        self,
        script,
        *,
        model="scripted",
        context=32_768,
        key=None,
        lora=True,
        lists=True,
        port=0,
        host="127.0.0.1",
        adapter_cache=None,
        routes=None,
    ):
        """`lora` and `lists` say whether it can load adapters, and whether it has /v1/models.

        With an `AdapterCache` it fetches them itself, as under `massloop serve model`.
        `routes` has a function of the request's JSON for each other path, or in place of one.
        """
        self.adapter_cache, self.routes = adapter_cache, routes or {}
        self.script, self.model, self.context = script, model, context
        self.key, self.lora, self.lists = key, lora, lists
        self.requests = []
        """The JSON of every chat request."""
        self.headers = deque(maxlen=100)
        """Those of the latest requests, of any kind."""
        self.adapters = {}
        """Folders by name. Clear it to play a restart."""
        self.loads = []
        self._http = _Listener((host, port), _Handler)
        self._http.route, self._http.headers = self._route, self.headers
        self.port = self._http.server_port
        self.url = f"http://{host}:{self.port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def _route(self, path, body, authorization):
        if path in self.routes:
            return self.routes[path](body)
        if self.key and authorization != f"Bearer {self.key}":
            return Refusal(401, f"Incorrect API key provided: {authorization}")
        if path == "/v1/chat/completions":
            return self._chat(body)
        if path == "/v1/models" and self.lists:
            names = (*self._bases(), *self.adapters)
            return {"data": [{"id": name, "max_model_len": self.context} for name in names]}
        if path == "/v1/load_lora_adapter" and self.lora:
            return self._load(body.get("lora_name"), body.get("lora_path"))
        if path == "/v1/unload_lora_adapter" and self.lora:
            found = self.adapters.pop(body["lora_name"], None)
            return "Success" if found else Refusal(404, "The lora adapter cannot be found.")
        return Refusal(404, "Not Found")

    def _bases(self):
        if not self.adapter_cache:
            return (self.model,)
        return (
            (base_name(self.adapter_cache.merged),)
            if self.adapter_cache.merged
            else (self.model, base_name())
        )

    def _load(self, name, folder):
        if not name or not folder:
            return Refusal(400, "Both 'lora_name' and 'lora_path' must be provided.")
        if name in self.adapters:
            return Refusal(400, f"The lora adapter '{name}' has already been loaded.")
        if not Path(folder, "adapter_config.json").is_file():
            return Refusal(404, f"No adapter found for {folder}")
        self.adapters[name] = Path(folder)
        self.loads.append(name)
        return "Success"

    def _chat(self, request):
        self.requests.append(request)
        if self.adapter_cache and (name := request["model"]) not in (
            *self._bases(),
            *self.adapters,
        ):
            found = self.adapter_cache.answer(name)
            if found.problem:
                return Refusal(500 if found.outage else 400, found.problem)
            self._load(name, found.folder)
        if request["model"] not in (*self._bases(), *self.adapters):
            return Refusal(404, f"The model `{request['model']}` does not exist.")
        parts = self.script(request)
        if isinstance(parts, Refusal | Raw):
            return parts
        message = {"role": "assistant", "content": None}
        message |= {"content": parts} if isinstance(parts, str) else parts
        reason = "tool_calls" if message.get("tool_calls") else "stop"
        choice = {
            "finish_reason": message.pop("finish_reason", reason),
            "logprobs": message.pop("logprobs", None),
            "token_ids": message.pop("token_ids", None),
        }
        total = message.pop("prompt_logprob", None)
        scored = [None, {"7": {"logprob": total, "rank": 1}}] if total is not None else None
        return {
            "prompt_logprobs": scored,
            "model": message.pop("model", request["model"]),
            "usage": message.pop("usage", {"prompt_tokens": 100, "completion_tokens": 10}),
            "choices": [{"index": 0, "message": message, **choice}],
        }


def in_turn(*answers, **options):
    left = iter(answers)
    return OpenAIServer(lambda _: next(left), **options)


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.headers.append(self.headers)
        answer = self.server.route(self.path, body, self.headers.get("Authorization"))
        status, headers = 200, {}
        if isinstance(answer, Refusal):
            status, headers = answer.status, answer.headers
            answer = {"error": {"message": answer.message, "code": status}}
        elif isinstance(answer, Raw):
            status, headers, answer = answer.status, answer.headers, answer.body
        is_text = isinstance(answer, str)
        data = (answer if is_text else json.dumps(answer)).encode()
        headers = {"Content-Type": "text/plain" if is_text else "application/json", **headers}
        try:
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(data)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:
            pass  # The client was cancelled or killed.

    do_GET = do_POST

    def log_message(self, *_):
        pass
