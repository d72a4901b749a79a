"""A script for OpenAIServer that bills as a provider does, and keeps its own account."""

import threading
import time

PRICES = {"input": 0.25, "output": 2}


def quarters(text):
    return len(text) // 4 + 1


class Billing:
    def __init__(self, script, *, count=quarters, thinking=0, latency=(0, 0)):
        """`thinking` tokens come unseen before each reply. `latency` is of a call, and a token."""
        self._script, self._count, self._thinking = script, count, thinking
        self._latency, self._lock = latency, threading.Lock()
        self.input = self.output = 0

    @property
    def tokens(self):
        return self.input + self.output

    @property
    def cost(self):
        return (self.input * PRICES["input"] + self.output * PRICES["output"]) / 1e6

    def __call__(self, request):
        reply = self._script(request)
        read = 3 + sum(4 + self._count(one["content"] or "") for one in request["messages"])
        whole = self._thinking + self._count(reply) + 1
        written = min(whole, request.get("max_tokens") or request["max_completion_tokens"])
        with self._lock:
            self.input, self.output = self.input + read, self.output + written
        time.sleep(self._latency[0] + written * self._latency[1])
        usage = {"prompt_tokens": read, "completion_tokens": written}
        if written < whole:
            return {"content": "", "finish_reason": "length", "usage": usage}
        return {"content": reply, "usage": usage}
