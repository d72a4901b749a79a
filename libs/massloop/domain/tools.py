"""A user's own tools: how a config names them, and what they turn out to offer."""

import json
import re
import shlex
from collections.abc import Sequence
from typing import Annotated, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import Field, StringConstraints, field_validator, model_validator

from massloop.domain.contract import ToolName, WorkspacePath
from massloop.domain.conversation import Tool
from massloop.domain.documents import Digest, Document, JsonObject, digest_of

MAX_OWN_TOOLS = 100
VARIABLE = re.compile(r"\$\{(\w+)\}", re.ASCII)
SECRET_NAME = re.compile(
    r"(key|token|secret|pass(word|wd|phrase)|_pass|_pwd|credentials?|authorization|auth|cookie|sig)$",
    re.IGNORECASE,
)
CODE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh")
_BEARER = re.compile(r"\bBearer (\S+)")
_URL_PASSWORD = re.compile(r"://[^/@:\s]*:([^/@\s]+)@")
Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


def passwords_in(text: str) -> list[str]:
    """Of the URLs that it holds."""
    return _URL_PASSWORD.findall(text)


def _refuse_written_secrets(named: Sequence[tuple[str, str]]) -> None:
    for name, value in named:
        secrets = [value] if SECRET_NAME.search(name) else passwords_in(value)
        secrets += _BEARER.findall(value)
        if any(secret and not VARIABLE.search(secret) for secret in secrets):
            raise ValueError(
                f"{name or 'it'} holds what looks like a secret, and a config is recorded. Put "
                "that in a variable, and write ${NAME} in its place"
            )


class McpServer(Document):
    """It has a `command` or a `url`. In any value, ${NAME} stands for that variable."""

    command: tuple[str, ...] = ()
    """Starts a server that speaks on standard input and output."""
    url: str | None = None
    """Of a server that speaks streamable HTTP."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent to `url`, as in {Authorization: "Bearer ${SHOP_TOKEN}"}."""

    @field_validator("command", mode="before")
    @classmethod
    def _split(cls, command: object) -> object:
        return shlex.split(command) if isinstance(command, str) else command

    @field_validator("headers")
    @classmethod
    def _are_text(cls, headers: dict[str, str]) -> dict[str, str]:
        _refuse_written_secrets([*headers.items()])
        return headers

    @model_validator(mode="after")
    def _is_one_server(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server needs exactly one of `command` and `url`")
        if self.headers and not self.url:
            raise ValueError("`headers` are for a server with a `url`; remove them")
        if self.url:
            if not self.url.lower().startswith(("http://", "https://", "${")):
                raise ValueError("the url must begin with http:// or https://")
            _refuse_written_secrets([("", self.url), *parse_qsl(urlsplit(self.url).query)])
        for before, word in zip(("", *self.command), self.command, strict=False):
            name, _, value = word.partition("=")
            flag = before if before.startswith("-") and not word.startswith("-") else ""
            _refuse_written_secrets([("" if "=" in flag else flag, word), (name, value)])
        return self


class OwnTool(Document):
    """What a function or a server says of one tool."""

    name: ToolName
    description: str
    parameters: JsonObject
    side_effects: bool
    """Whether it may change the outside world."""

    @property
    def told(self) -> Tool:
        return Tool(name=self.name, description=self.description, parameters=self.parameters)


class ToolSettings(Document):
    """One Python function, or one MCP server. It has exactly one of `python` and `mcp`."""

    python: str | None = None
    """MODULE:FUNCTION, as in shop:find_order for the function find_order in shop.py."""
    mcp: McpServer | None = None
    only: tuple[str, ...] = ()
    """Which of a server's tools agents get. By default all."""
    side_effects: bool | None = None
    """true allows tools that change the outside world. false says that these only read. With
    neither, a server's tools must be marked read-only, and a function must not be named like an
    action, such as send_mail."""
    env: tuple[Variable, ...] | None = None
    """The variables that it needs, and the only ones that it gets. By default it gets all, but on a
    shared server none. A .env file in its folder fills in those that are not set."""
    folder: str = Field(".", min_length=1)
    """Where its code is, and where it runs. By default beside the config."""
    files: tuple[str, ...] = ()
    """Files or folders there that it reads, for `export` to copy. Its modules need no listing."""
    timeout_seconds: float = Field(60, gt=0, le=86_400)
    """Time for one call."""
    source: dict[WorkspacePath, Digest] = Field(default_factory=dict, max_length=1_000)
    """Filled in by massloop: the digest of each file of its code."""
    offers: tuple[OwnTool, ...] = Field((), max_length=MAX_OWN_TOOLS)
    """Filled in by massloop: its tools."""

    @field_validator("python")
    @classmethod
    def _names_a_function(cls, python: str | None) -> str | None:
        return python if python is None else function_name(python, "shop:find_order")

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if bool(self.python) == bool(self.mcp):
            raise ValueError("it needs exactly one of `python` and `mcp`")
        if not all(path.endswith(CODE_SUFFIXES) for path in self.source):
            raise ValueError("`source` is filled in by massloop; remove it")
        return self

    @property
    def origin(self) -> str:
        """As the config names it."""
        if self.mcp:
            return f"mcp: {self.mcp.url or shlex.join(self.mcp.command)}"
        return f"python: {self.python}"

    def digest_for(self, tool: OwnTool) -> str:
        """Of its code, of what it is given, and of what the model is told."""
        fixed = self.model_dump(mode="json", include={"python", "mcp", "env", "source"})
        return digest_of(json.dumps([fixed, tool.digest()]).encode())

    def permitted(self, tools: Sequence[OwnTool]) -> tuple[OwnTool, ...]:
        """`tools` under the user's word on side effects. Raises ValueError where that is wanted."""
        if self.side_effects is False or (self.side_effects and self.python):
            return tuple(t.model_copy(update={"side_effects": self.side_effects}) for t in tools)
        doubtful = ", ".join(tool.name for tool in tools if tool.side_effects)
        if doubtful and not self.side_effects:
            why = "its name is that of an action" if self.python else "not marked read-only"
            others = "" if self.python else ", or choose other tools with `only: [NAME]`"
            raise ValueError(
                f"{doubtful} may change the outside world ({why}), and a search calls a tool "
                "hundreds of times. Beside it, allow that with `side_effects: true`, or say that "
                f"it only reads with `side_effects: false`{others}"
            )
        return tuple(tools)


def function_name(python: str, example: str) -> str:
    """MODULE:FUNCTION, from that or from a path. Raises ValueError."""
    module, _, function = (part.strip() for part in python.partition(":"))
    module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not all(name.isidentifier() for name in (*module.split("."), function)):
        file, _, name = example.partition(":")
        raise ValueError(
            f"write it as MODULE:FUNCTION, such as {example} for the function {name} in "
            f"{file}.py. Names are letters, digits and _"
        )
    return f"{module}:{function}"
