"""Wires the services that do the work into one replica."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import grpc

from massloop.adapters.home import Home
from massloop.adapters.log.port import EventLog
from massloop.adapters.models import published
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.rpc.readiness import ReplicaReadiness
from massloop.adapters.rpc.replica import Replica
from massloop.adapters.sandbox.allowance import is_restricted
from massloop.adapters.tools.pool import ToolPool, private_paths
from massloop.project.tools import installed_tools
from massloop.v1 import services_pb2_grpc as stubs
from massloop.v1.readiness_pb2_grpc import add_ReadinessServiceServicer_to_server
from massloop_authority.notary import Notary
from massloop_authority.score_pool import ScorePool
from massloop_authority.service import Authority
from massloop_evaluator.service import Evaluator
from massloop_executor.service import Executor
from massloop_host.dry_run import dry_run
from massloop_host.plan import Plan
from massloop_optimizer.service import Optimizer
from massloop_selector.service import Selector
from massloop_trainer import request
from massloop_trainer.service import Trainer, configured_runner


def add_workers(
    stack: AsyncExitStack, server: grpc.aio.Server, plan: Plan, log: EventLog, notary: Notary | None
) -> None:
    home, name = plan.home, secrets.token_hex(6)
    models = ModelPool(home.artifacts(), home.folder("cache"), home.key_values(published.NAMESPACE))
    stack.push_async_callback(models.close)
    scratch = stack.enter_context(_scratch(home, name))
    keys = {service: home.key(service) for service in plan.workers}
    replica = Replica(name, keys, log, home.artifacts(), models, scratch, plan.slots)
    installed = installed_tools(shared=home.keys is not None or is_restricted())
    tools = ToolPool(installed)
    stack.push_async_callback(tools.close)
    hidden = (*home.private_folders(), *private_paths(installed))
    # Only the authority may open the sealed store.
    scores = ScorePool(home.sealed(), scratch, hidden) if notary else None
    if scores:
        stack.push_async_callback(scores.close)
    stack.push_async_callback(replica.drain, plan.drain_seconds)

    stubs.add_ReplicaServiceServicer_to_server(replica, server)
    add_ReadinessServiceServicer_to_server(ReplicaReadiness(dry_run, tools), server)
    if "executor" in keys:
        stubs.add_ExecutorServiceServicer_to_server(Executor(replica, hidden, tools), server)
    if "evaluator" in keys:
        stubs.add_EvaluatorServiceServicer_to_server(Evaluator(replica, hidden), server)
    if "optimizer" in keys:
        stubs.add_OptimizerServiceServicer_to_server(Optimizer(replica), server)
    if "selector" in keys:
        stubs.add_SelectorServiceServicer_to_server(Selector(replica), server)
    if "trainer" in keys:
        trainer = Trainer(replica, home.key_values(request.NAMESPACE), configured_runner())
        stubs.add_TrainerServiceServicer_to_server(trainer, server)
    if notary and scores:
        stubs.add_AuthorityServiceServicer_to_server(
            Authority(replica, notary, home.sealed(), hidden, scores), server
        )


@contextmanager
def _scratch(home: Home, replica: str) -> Iterator[Path]:
    """This replica's scratch folder. Those that killed replicas left behind are removed."""

    def remove(name: str) -> None:
        shutil.rmtree(home.folder("scratch") / name, ignore_errors=True)
        (home.folder("locks") / f"scratch-{name}").unlink(missing_ok=True)

    own = home.lock(f"scratch-{replica}")
    assert own is not None
    for folder in home.folder("scratch").iterdir():
        if lock := home.lock(f"scratch-{folder.name}"):
            with lock:
                remove(folder.name)
    with own:
        try:
            yield home.folder(f"scratch/{replica}")
        finally:
            remove(replica)
