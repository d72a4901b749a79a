"""The tool that runs a shell command in the sandbox."""

from massloop_executor.budget import Ended
from massloop_executor.tools.port import STRING, Call, schema_of
from massloop_executor.workspace import describe


class Run:
    schema = schema_of("run", "Run a shell command.", command=STRING)

    async def __call__(self, call: Call) -> str:
        ended = await call.workspace.run(call.arguments["command"], call.seconds_left)
        if ended.limit == "workspace":
            raise Ended("workspace_full")
        return describe(ended, call.limit) or "ok"
