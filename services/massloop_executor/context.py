"""Shortening a conversation that no longer fits the model's context.

Older tool output is cut first, then the newest if it dominates, then the oldest turns. The opening
messages always stay. What is left goes on as a new conversation in the trajectory, so that each
turn is recorded with what the model saw.
"""

from collections.abc import Sequence

from massloop.domain.conversation import Turn
from massloop.domain.documents import clip

SHORT_OUTPUT_CHARS = 400
REMOVED = "[Earlier turns were removed.]\n"

Exchange = list[Turn]


def shortened(turns: Sequence[Turn]) -> list[Turn]:
    """The turns after the opening ones, less a third or more. None carries loss a second time.

    A smaller cut would fill the context again at the next turn.
    """
    exchanges: list[Exchange] = []
    for turn in turns:
        if turn.message.role == "assistant":
            exchanges.append([])
        exchanges[-1].append(turn.model_copy(update={"sample": None, "supervised": False}))
    target = _size(turns) * 2 // 3
    count = len(exchanges)

    def too_long() -> bool:
        return sum(map(_size, exchanges)) > target

    for index in range(count - 1):
        if too_long():
            exchanges[index] = _clipped(exchanges[index], SHORT_OUTPUT_CHARS)
    # The newest output is what the agent is about to use, so it is cut only while it dominates.
    limit = max(len(turn.message.content) for turn in exchanges[-1])
    while too_long() and limit > SHORT_OUTPUT_CHARS and 2 * _size(exchanges[-1]) > target:
        limit = max(limit // 2, SHORT_OUTPUT_CHARS)
        exchanges[-1] = _clipped(exchanges[-1], limit)
    while too_long() and len(exchanges) > 1:
        del exchanges[0]
    kept = [turn for exchange in exchanges for turn in exchange]
    if len(exchanges) == count:
        return kept if _size(kept) < _size(turns) else []
    if not kept[1].message.content.startswith(REMOVED):
        kept[1] = _rewritten(kept[1], REMOVED, None)
    return kept


def _size(turns: Sequence[Turn]) -> int:
    messages = [turn.message for turn in turns]
    calls = sum(len(call.arguments) for message in messages for call in message.tool_calls)
    return calls + sum(len(message.content) + len(message.reasoning) for message in messages)


def _clipped(exchange: Exchange, limit: int) -> Exchange:
    return [exchange[0], *(_rewritten(turn, "", limit) for turn in exchange[1:])]


def _rewritten(turn: Turn, prefix: str, limit: int | None) -> Turn:
    def rewrite(text: str) -> str:
        return prefix + clip(text, limit or len(text))

    message = turn.message.model_copy(update={"content": rewrite(turn.message.content)})
    bare = None if turn.bare_content is None else rewrite(turn.bare_content)
    return turn.model_copy(update={"message": message, "bare_content": bare})
