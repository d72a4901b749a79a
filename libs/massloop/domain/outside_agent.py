"""A program that takes the built-in agent's place, and the one thing of it that search changes."""

from typing import Literal, Self

from pydantic import Field, model_validator

from massloop.domain.contract import Text
from massloop.domain.documents import Digest, Document
from massloop.domain.workflow import Agent, Workflow

AGENT = "agent"
FOLDER = "{folder}"
KnownAgent = Literal["qwen-code", "mini-swe-agent"]
FIRST_PROMPT = "You are a helpful assistant. Do the task with care."


class AgentProgram(Document):
    """What a mandate grants."""

    name: KnownAgent | None = None
    """A known agent, in place of `command`. `agent: NAME` is short for it."""
    command: tuple[str, ...] = ()
    """The program and its arguments. It reads the task on standard input, and prints its answer."""
    arguments: tuple[str, ...] = ()
    """More for a known agent: qwen's flags, or what mini takes after each `-c`."""
    source: Digest | None = None
    """Filled in: the digest of the files in `folder`, which a run keeps as they were."""

    @model_validator(mode="after")
    def _is_one_program(self) -> Self:
        if bool(self.name) == bool(self.command):
            raise ValueError("give either a command, as a list, or the name of a known agent")
        if self.command and self.arguments:
            raise ValueError("arguments are for a known agent; put them in command")
        if any("\0" in word for word in (*self.command, *self.arguments)):
            raise ValueError("an argument cannot hold a NUL")
        return self


class AgentSettings(AgentProgram):
    """Your own agent. It runs in the sandbox, and calls the model through a recording proxy."""

    folder: str | None = Field(None, min_length=1)
    """Its files, but for hidden ones. They are read-only at `{folder}` in an argument."""
    prompt: Text = FIRST_PROMPT
    """What `MASSLOOP_PROMPT` holds before search has improved it."""

    @model_validator(mode="after")
    def _has_the_folder_it_names(self) -> Self:
        if not self.folder and any(FOLDER in word for word in (*self.command, *self.arguments)):
            raise ValueError(f"an argument has {FOLDER}, so set agent.folder")
        return self

    @property
    def program(self) -> AgentProgram:
        return AgentProgram(**{key: getattr(self, key) for key in AgentProgram.model_fields})

    @property
    def first_workflow(self) -> Workflow:
        role = "Does the whole task, in as many steps as it needs"
        return Workflow(agents=(Agent(id=AGENT, role=role, instruction=self.prompt),))

    def prompt_of(self, workflow: Workflow | None, task_id: str = "") -> str:
        """`MASSLOOP_PROMPT`: the instruction, and then any exemplars but the task's own."""
        if workflow is None:
            return self.prompt
        agent = workflow.agents[0]
        shown = (each for each in agent.exemplars if each.not_for != task_id)
        examples = (f"Example input:\n{e.prompt}\nExample answer:\n{e.reply}" for e in shown)
        return "\n\n".join((agent.instruction, *examples))


def unusable_part(workflow: Workflow) -> str:
    """What of a workflow cannot be put in a prompt, in words, or an empty string."""
    agent = workflow.agents[0]
    if len(workflow.agents) > 1:
        return "a team"
    if any(exemplar.calls for exemplar in agent.exemplars):
        return "an exemplar with calls"
    plain = Agent(id=agent.id, role=agent.role, instruction=agent.instruction)
    others = [key for key, value in agent if key != "exemplars" and value != getattr(plain, key)]
    others += [key for key, value in workflow if value and key not in ("agents", "format")]
    return f"`{others[0]}`" if others else ""
