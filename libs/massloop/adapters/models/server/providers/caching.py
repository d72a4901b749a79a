"""Where to mark a prompt for Claude's cache, in which storing costs more than reading once."""

import hashlib
import json

from cachetools import TTLCache

from massloop.adapters.models.server.loose import objects
from massloop.domain.documents import JsonObject

MARK: JsonObject = {"cache_control": {"type": "ephemeral"}}


class Breakpoints:
    def __init__(self) -> None:
        self._seen: TTLCache[bytes, bool] = TTLCache(maxsize=4_096, ttl=300)

    def of(self, body: JsonObject) -> set[int]:
        """The messages that end a prefix which is likely to be sent again.

        Those are the longest that was sent before, and the whole of a conversation with tools.
        """
        messages, places = objects(body["messages"]), set[int]()
        prefix = hashlib.sha256(json.dumps(body.get("tools")).encode())
        for place, message in enumerate(messages):
            prefix.update(json.dumps(message).encode())
            if prefix.digest() in self._seen and message.get("content"):
                places = {place}
            self._seen[prefix.digest()] = True
        return places | {len(messages) - 1} if "tools" in body else places
