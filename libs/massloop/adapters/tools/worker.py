"""The program that holds one Python function, or one connection to an MCP server."""

from contextlib import suppress
from pathlib import Path

from massloop.adapters.tools.channel import Channel, end, in_words


def main() -> None:
    channel = Channel()
    with suppress(OSError):  # If memory runs out, this goes before the executor does.
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        if channel.asked["python"]:
            from massloop.adapters.tools.function import serve
        else:
            from massloop.adapters.tools.mcp_client import serve
        serve(channel)
    except BaseException as error:
        channel.refuse(in_words(error))
    end()


if __name__ == "__main__":
    main()
