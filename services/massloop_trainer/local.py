"""Carries out a request on this machine: in the trainer, in a Job's pod, or for a rebuild."""

import asyncio
import json
import logging
import shutil
from dataclasses import asdict
from pathlib import Path

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_exponential

from massloop.adapters.artifacts.merged import BASE_LINK_FILE, BaseLink, merged_under
from massloop.adapters.artifacts.references import Reference, is_whole
from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Tree, put_tree, restore_tree
from massloop.adapters.gpus.allocation import allocation_here
from massloop.adapters.gpus.layout import choose_layout
from massloop.adapters.gpus.memory import Load
from massloop.adapters.gpus.shape import shape_of
from massloop.adapters.models.files import read_config
from massloop.domain.dataset import MANIFEST_FILE, WINDOWS_FILE, DatasetManifest
from massloop.domain.documents import digest_of
from massloop.errors import OutageError
from massloop_trainer.child import run_child
from massloop_trainer.failures import explained
from massloop_trainer.request import OnReport, Outcome, Report, TrainingRequest
from massloop_trainer.sampling import index_windows
from massloop_trainer.spec import (
    ADAPTER_CONFIG,
    CHECKPOINT_FILE,
    CHECKPOINT_FORMAT,
    Peers,
    Progress,
    Spec,
)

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
    peers: Peers | None = None,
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
        spec = await asyncio.to_thread(_laid_out, spec, peers, probe=on_report is not None)
        trained = await run_child(spec, scratch / "spec.json", report)
        assert trained is not None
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


async def take_part(
    request: TrainingRequest, artifacts: ArtifactStore, scratch: Path, peers: Peers
) -> None:
    """On each machine but the first, which reports and stores for all."""

    async def unheard(_: Progress) -> None: ...

    with explained(scratch):
        spec = await asyncio.to_thread(prepare, request, artifacts, scratch)
        spec = await asyncio.to_thread(_laid_out, spec, peers, probe=True)
        await run_child(spec, scratch / "spec.json", unheard)


def _laid_out(spec: Spec, peers: Peers | None, *, probe: bool) -> Spec:
    """Refuses what cannot fit, before any weights are fetched."""
    given, load = allocation_here(spec.training.device), None
    if given.memory and (shape := shape_of(read_config(spec.base, spec.revision))):
        tokens = max(place.tokens for place in index_windows(spec.dataset / WINDOWS_FILE))
        rank = json.loads((spec.parent / ADAPTER_CONFIG).read_bytes())["r"] if spec.parent else 0
        load = Load(shape, spec.training, tokens, rank, given.bf16)
    layout = choose_layout(spec.training, given, load)
    return spec.model_copy(
        update=asdict(layout) | {"gpus": given.gpus, "peers": peers, "probe": probe}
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
