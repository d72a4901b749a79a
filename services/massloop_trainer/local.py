"""Carries out a request on this machine: in the trainer, in a Job's pod, or for a rebuild."""

import asyncio
import logging
import shutil
from pathlib import Path

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_exponential

from massloop.adapters.artifacts.merged import BASE_LINK_FILE, BaseLink, merged_under
from massloop.adapters.artifacts.references import Reference, is_whole
from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Tree, put_tree, restore_tree
from massloop.domain.dataset import MANIFEST_FILE, DatasetManifest
from massloop.domain.documents import digest_of
from massloop.errors import OutageError
from massloop_trainer.child import run_child
from massloop_trainer.failures import explained
from massloop_trainer.request import OnReport, Outcome, Report, TrainingRequest
from massloop_trainer.spec import CHECKPOINT_FILE, CHECKPOINT_FORMAT, Progress, Spec

STORE_PATIENCE_SECONDS = 600

logger = logging.getLogger(__name__)


def patiently() -> AsyncRetrying:
    """Hours of training are not thrown away because the store is down for minutes."""
    return AsyncRetrying(
        retry=retry_if_exception_type(OutageError),
        wait=wait_exponential(max=30),
        stop=stop_after_delay(STORE_PATIENCE_SECONDS),
        reraise=True,
    )


async def carry_out(
    request: TrainingRequest,
    artifacts: ArtifactStore,
    scratch: Path,
    on_report: OnReport | None,
    processes: int = 1,
) -> Outcome:
    """With nobody to report to, checkpoints are not stored, and retention is not measured."""

    async def stored(folder: Path) -> str:
        digest: str = await patiently()(asyncio.to_thread, put_tree, artifacts, folder)
        await asyncio.to_thread(shutil.rmtree, folder)
        return digest

    async def report(progress: Progress) -> None:
        saved = progress.checkpoint
        if on_report:
            await on_report(Report(at=progress.at, checkpoint=saved and await stored(saved)))
        elif saved:
            await asyncio.to_thread(shutil.rmtree, saved)

    with explained(scratch):
        merged = await asyncio.to_thread(merged_under, artifacts, request.parent)
        spec = await asyncio.to_thread(prepare, request, artifacts, scratch)
        processes = min(processes, request.training.windows_per_step)
        spec = spec.model_copy(update={"processes": processes, "probe": on_report is not None})
        trained = await run_child(spec, scratch / "spec.json", report)
        if trained.merged:
            merged = await stored(trained.merged)
        if merged:
            link = BaseLink(merged=merged).to_json()
            await asyncio.to_thread((trained.adapter / BASE_LINK_FILE).write_text, link)
        adapter = await stored(trained.adapter)
    return Outcome(
        adapter=adapter,
        merged=merged,
        rank=trained.rank,
        base=trained.base,
        kept=trained.kept,
        gpu=trained.gpu,
        retention=trained.retention,
    )


def prepare(request: TrainingRequest, artifacts: ArtifactStore, scratch: Path) -> Spec:
    """Lay out what the training process reads."""

    def restored(digest: str, name: str) -> Path | None:
        if not digest:
            return None
        restore_tree(artifacts, digest, scratch / name)
        return scratch / name

    restored(request.dataset, "dataset")
    manifest = (scratch / "dataset" / MANIFEST_FILE).read_bytes()
    DatasetManifest.from_stored(manifest, f"dataset {request.dataset}")
    usable = (each for each in reversed(request.checkpoints) if _is_usable(artifacts, each))
    return Spec(
        base=request.base,
        revision=request.revision,
        merged=restored(merged_under(artifacts, request.parent), "base"),
        merge=request.merge,
        training=request.training,
        seed=request.seed,
        dataset=scratch / "dataset",
        parent=restored(request.parent, "parent"),
        checkpoint=restored(next(usable, ""), "checkpoint"),
        output=scratch / "output",
    )


def _is_usable(artifacts: ArtifactStore, checkpoint: str) -> bool:
    """One that is not only costs the steps that it held."""
    if not is_whole(artifacts, Reference("checkpoint", checkpoint)):
        return False  # A fork may inherit one that has since been cleaned up.
    stamp = artifacts.get_document(checkpoint, Tree).files().get(CHECKPOINT_FILE)
    if stamp and stamp.content == digest_of(CHECKPOINT_FORMAT):
        return True
    logger.warning("checkpoint %s has another release's format; its steps are redone", checkpoint)
    return False
