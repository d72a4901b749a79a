"""Store a project's tasks, and draw up the mandate that it asks for."""

import hmac
import secrets
from pathlib import Path

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import put_tree
from massloop.domain.settings import Settings
from massloop.domain.task import SealedChecks, Task
from massloop.domain.workflow import MAX_AGENTS
from massloop.governance.mandate import Ancestor, GrantedTask, Mandate, MandateLimits, Standing
from massloop.project.sources import TaskSource
from massloop.project.terms import Terms

_NEVER_WAITS = Standing(
    contracts="any", agents=MAX_AGENTS, tools=True, reading=True, promotion=True, merge=True
)


def store_task(
    source: TaskSource, artifacts: ArtifactStore, sealed: ArtifactStore, salt: str
) -> GrantedTask:
    """The same task always gives the same digests in one deployment."""
    task = Task(
        id=source.id,
        instruction=source.instruction,
        inputs=_tree(artifacts, source.inputs),
        contract=source.contract,
        protected=source.protected,
        timeout_seconds=source.timeout_seconds,
        text=source.text,
        row_id=source.row_id,
    )
    guarded = bool(source.guards or source.protected)
    checks = None
    if guarded or source.tests or source.answer is not None:
        checks = SealedChecks(
            salt=hmac.digest(salt.encode(), task.digest().encode(), "sha256").hex(),
            answer=source.answer,
            match=source.match,
            tests=_tree(sealed, source.tests),
            guards=_tree(sealed, source.guards),
            known_bad=_tree(sealed, source.known_bad),
            timeout_seconds=source.verifier_timeout_seconds or SealedChecks().timeout_seconds,
        )
    return GrantedTask(
        id=source.id,
        split=source.split,
        task=artifacts.put_document(task),
        workflow=artifacts.put_document(source.workflow) if source.workflow else None,
        sealed=sealed.put_document(checks) if checks else None,
        guarded=guarded,
        scripted=bool(source.tests or source.guards),
    )


def _tree(store: ArtifactStore, folder: Path | None) -> str | None:
    return put_tree(store, folder) if folder else None


def draw_up(
    settings: Settings,
    terms: Terms | None,
    tasks: list[GrantedTask],
    services: dict[str, str],
    signer: str,
    ancestor: Ancestor | None = None,
) -> Mandate:
    """With no written terms, it grants just what the settings ask for, and never waits."""
    derived = Mandate(
        name=settings.name,
        principal=signer,
        nonce=secrets.token_hex(16),
        derived=True,
        tasks=tuple(tasks),
        model=settings.model.weights,
        revision=settings.model.revision,
        ancestor=ancestor,
        tools=settings.episode.tools,
        network=settings.sandbox.network or settings.sandbox.kind == "none",
        limits=MandateLimits(agents=settings.search.max_agents, generations=settings.generations),
        gate="before_trial",
        standing=_NEVER_WAITS,
        approvers={"principal": signer},
        services=services,
    )
    return with_terms(derived, terms) if terms else derived


def with_terms(mandate: Mandate, terms: Terms) -> Mandate:
    """The tools and limits that the file leaves out stay as `mandate` has them."""
    file, principal = terms.file, terms.principal or mandate.principal
    written = {
        "derived": False,
        "principal": principal,
        "tools": mandate.tools if file.tools is None else file.tools,
        "network": file.network,
        "limits": mandate.limits.model_copy(update=file.limits.model_dump(exclude_unset=True)),
        "gate": file.gate,
        "standing": file.standing,
        "approvers": terms.approvers or {"principal": principal},
        "distrusted": tuple(dict.fromkeys((*mandate.distrusted, *terms.distrusted))),
    }
    return mandate.model_copy(update=written)
