"""An outside agent's episode: start the program beside its proxy, and say how it ended."""

import asyncio
import shlex
from contextlib import suppress
from dataclasses import replace

from massloop.adapters.artifacts.trees import restore_tree
from massloop.adapters.sandbox.pod.choice import uses_pods
from massloop.adapters.sandbox.port import Command, Exit
from massloop.domain.conversation import Conversation, Message, Turn
from massloop.domain.documents import clip, encodable
from massloop.domain.outside_agent import AGENT, FOLDER, AgentSettings, unusable_part
from massloop.domain.task import ANSWER_FILE
from massloop.domain.text_prompts import standard_input
from massloop.errors import FatalError, OutageError
from massloop_executor.budget import Ended, Outcome
from massloop_executor.outside.http import serving
from massloop_executor.outside.known import LAUNCHERS, installation
from massloop_executor.outside.proxy import HIDDEN, Proxy
from massloop_executor.reply_form import reply_form
from massloop_executor.runtime import Runtime
from massloop_executor.state import OutsideRun

PORT = 47_100
MAX_STDERR_CHARS = 4_000
MAX_ANSWER_CHARS = 100_000
_FOLDER, _LAUNCHERS = "/opt/massloop/agent", "/opt/massloop/launchers"
_NOT_RUN = (126, 127)
_SPARE_TIME = 1.25
"""The sandbox's clock cannot stop for an outage, so it allows this much more than the episode's."""


async def run_program(runtime: Runtime, agent: AgentSettings) -> tuple[Outcome, str | None]:
    job = runtime.job
    if runtime.workflow and (part := unusable_part(runtime.workflow)):
        raise FatalError(f"a workflow has {part}, and an outside agent is given only a prompt")
    name = job.settings.models[job.settings.key_of("executor")].name.rstrip("/").rpartition("/")[2]
    prompt, proxy = agent.prompt_of(runtime.workflow, job.task.id), Proxy(runtime, name)
    with runtime.budget.clock_stopped():
        context = await runtime.model.context_tokens()
        command = await asyncio.to_thread(_command, runtime, agent)
    url = f"http://127.0.0.1:{PORT}/v1"
    variables = {
        "OPENAI_BASE_URL": url,
        "OPENAI_API_BASE": url,
        "OPENAI_API_KEY": proxy.token,
        "OPENAI_MODEL": name,
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "MASSLOOP_PROMPT": prompt,
        "MASSLOOP_CONTEXT_TOKENS": str(context),
        **command.environment,
    }
    async with serving(proxy.handle, job.scratch) as socket:
        command = replace(command, environment=variables, ports={PORT: socket})
        ended = await _until_stopped(runtime, proxy, command)
        await proxy.close()
    if proxy.cause and not isinstance(proxy.cause, Ended):
        raise proxy.cause
    stdout, stderr = (_told(text, proxy) for text in (ended.stdout, ended.output))
    if ended.status in _NOT_RUN and not runtime.progress.spent.turns:
        raise FatalError(f"the agent could not be started: {clip(stderr, 500)}")
    if ended.limit == "time" and runtime.budget.seconds_left() > 0:
        raise OutageError("the agent's time ran out while the model server was away")
    answer = _answer(runtime, clip(stdout, MAX_ANSWER_CHARS))
    outcome = _outcome(runtime, proxy, ended, answer)
    notes = [stderr, _ending(ended), proxy.complaint and f"[the proxy said: {proxy.complaint}]"]
    if ended.status and stdout:
        notes.insert(0, stdout)  # Many programs say there what went wrong.
    recorded = proxy.recording.conversations() or [_unrecorded(command.stdin, answer)]
    runtime.progress.outside = OutsideRun(
        conversations=tuple(_with_first_prompt(each, prompt, agent.prompt) for each in recorded),
        stderr=clip("\n".join(filter(None, notes)), MAX_STDERR_CHARS),
    )
    if outcome not in ("completed", "no_calls"):
        return outcome, None
    _leave_answer(runtime, answer)
    return outcome, answer or None


def failure_of(outcome: Outcome, stderr: str) -> str:
    """For an episode in which the model said nothing."""
    last = clip(" ".join(stderr.splitlines()[-3:]), 400)
    return f"the agent had no reply from the model, and ended as {outcome}{last and f': {last}'}"


def _command(runtime: Runtime, agent: AgentSettings) -> Command:
    job, workspace = runtime.job, runtime.workspace.files
    folders, variables = {}, {}
    if agent.source:
        folders[_FOLDER], variables["MASSLOOP_FOLDER"] = job.scratch / "agent", _FOLDER
        restore_tree(job.artifacts, agent.source, folders[_FOLDER])
    words = [
        '"$MASSLOOP_FOLDER"'.join(shlex.quote(part) for part in word.split(FOLDER))
        for word in (*agent.command, *agent.arguments)
    ]
    if agent.name:
        folders[_LAUNCHERS], variables["MASSLOOP_LAUNCHERS"] = LAUNCHERS, _LAUNCHERS
        words = ["sh", f'"$MASSLOOP_LAUNCHERS/{agent.name}.sh"', *words]
        if not uses_pods(job.settings.sandbox):  # Hundreds of megabytes would be copied each time.
            lent = installation(agent.name)
            folders, variables = folders | lent.folders, variables | lent.variables
    return Command(
        f"exec {' '.join(words)}",
        workspace.root,
        max(runtime.budget.seconds_left(), 1) * _SPARE_TIME,
        workspace.protected,
        stdin=standard_input(job.task),
        environment=variables,
        folders=folders,
        separate_stdout=True,
    )


async def _until_stopped(runtime: Runtime, proxy: Proxy, command: Command) -> Exit:
    running = asyncio.create_task(runtime.workspace.start(command))
    stopped = asyncio.create_task(proxy.stopped.wait())
    try:
        await asyncio.wait((running, stopped), return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopped.cancel()
        running.cancel()
        await asyncio.wait([running])
    return Exit(0, "") if running.cancelled() else running.result()


def _outcome(runtime: Runtime, proxy: Proxy, ended: Exit, answer: str) -> Outcome:
    if isinstance(proxy.cause, Ended):
        return proxy.cause.outcome
    if ended.limit == "time":
        return "timeout"
    if ended.limit == "workspace":
        return "workspace_full"
    # Some agents print the server's error as their answer.
    if proxy.refusal and (ended.status or not answer or not runtime.progress.spent.turns):
        return proxy.refusal
    if ended.status:
        return "crashed"
    if not runtime.progress.spent.turns:
        return "no_calls"
    return "completed" if answer else "no_answer"


def _ending(ended: Exit) -> str:
    if ended.limit:
        return f"[stopped at the {ended.limit} limit]"
    return f"[exit {ended.status}]" if ended.status else ""


def _told(text: str, proxy: Proxy) -> str:
    return encodable(text.replace(proxy.token, HIDDEN)).strip()


def _answer(runtime: Runtime, printed: str) -> str:
    task = runtime.job.task
    return reply_form(task).tidied(printed) if task.text else printed


def _leave_answer(runtime: Runtime, answer: str) -> None:
    """A task that asks for answer.txt takes what was printed, unless the agent wrote the file."""
    task = runtime.job.task
    named = task.contract and ANSWER_FILE in task.contract.paths
    if answer and not task.text and (named or ANSWER_FILE in task.instruction):
        path = runtime.workspace.files.root / ANSWER_FILE
        with suppress(OSError), path.open("xb") as file:
            file.write(answer.encode())


def _unrecorded(task: str, answer: str) -> Conversation:
    said = [Message(role="user", content=task)]
    said += [Message(role="assistant", content=answer)] if answer else []
    turns = tuple(Turn(message=message) for message in said)
    return Conversation(id=AGENT, agent=AGENT, tools=(), bare_tools=(), turns=turns)


def _with_first_prompt(conversation: Conversation, prompt: str, first: str) -> Conversation:
    """Training shows the model the user's own prompt, so that it learns what search added."""

    def bare(turn: Turn) -> Turn:
        content = turn.message.content
        if prompt == first or turn.message.role == "assistant" or prompt not in content:
            return turn
        return turn.model_copy(update={"bare_content": content.replace(prompt, first)})

    return conversation.model_copy(update={"turns": tuple(map(bare, conversation.turns))})
