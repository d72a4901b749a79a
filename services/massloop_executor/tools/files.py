"""The tools that read, write, edit and list the workspace's files."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from massloop.domain.conversation import Tool
from massloop_executor.files import FileError, Files
from massloop_executor.tools.port import STRING, Call, schema_of


@dataclass(frozen=True)
class FileTool:
    schema: Tool
    act: Callable[[Files, Call], str]

    async def __call__(self, call: Call) -> str:
        call.workspace.used = True
        async with call.workspace.file_tool:
            return await asyncio.to_thread(self.act, call.workspace.files, call)


def _read(files: Files, call: Call) -> str:
    # At four bytes a character, the seam between the two ends falls in what is clipped.
    return files.ends(call.arguments["path"], 4 * call.limit).decode(errors="replace")


def _write(files: Files, call: Call) -> str:
    files.write(call.arguments["path"], call.arguments["content"].encode())
    return "ok"


def _edit(files: Files, call: Call) -> str:
    path, old, new = (call.arguments[name] for name in ("path", "old", "new"))
    data = files.read(path)
    if (count := data.count(old.encode()) if old else 0) != 1:
        raise FileError(f"{path}: old must occur once, not {count} times")
    files.write(path, data.replace(old.encode(), new.encode()))
    return "ok"


def _list(files: Files, call: Call) -> str:
    return "\n".join(files.names(call.arguments["path"]))


FILE_TOOLS = (
    FileTool(schema_of("read_file", "Read a file.", path=STRING), _read),
    FileTool(schema_of("write_file", "Write a file.", path=STRING, content=STRING), _write),
    FileTool(
        schema_of(
            "edit_file", "Replace text that occurs once.", path=STRING, old=STRING, new=STRING
        ),
        _edit,
    ),
    FileTool(schema_of("list_files", "List a folder.", path=STRING), _list),
)
