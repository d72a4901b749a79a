"""Wires any set of the services into one process."""

import asyncio
import logging
import secrets
import shutil
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from grpc_health.v1 import health, health_pb2_grpc
from prometheus_client import REGISTRY, start_http_server

from massloop.core.events import public_key
from massloop.core.mandate import Service
from massloop.home import Home
from massloop.log.port import EventLog
from massloop.models.pool import ModelPool
from massloop.rpc.replica import Replica
from massloop.rpc.transport import listen
from massloop.v1 import services_pb2_grpc as stubs
from massloop.v1.controller_pb2_grpc import add_ControllerServiceServicer_to_server
from massloop_authority.notary import Notary
from massloop_authority.service import Authority
from massloop_controller.claims import Claims
from massloop_controller.driver import Driver
from massloop_controller.fleet import Fleet
from massloop_controller.journal import Journal
from massloop_controller.metrics import WaitingChanges
from massloop_controller.service import Controller
from massloop_evaluator.service import Evaluator
from massloop_executor.service import Executor
from massloop_optimizer.service import Optimizer
from massloop_selector.service import Selector
from massloop_trainer.service import Trainer


@dataclass(frozen=True)
class Plan:
    home: Home
    services: Sequence[Service]
    listen: str
    replicas: Sequence[str] = ()
    slots: int = 0
    trusted: Sequence[str] = ()
    metrics: str | None = None
    embedded: bool = False
    drain_seconds: float = 0


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")


@asynccontextmanager
async def serving(plan: Plan) -> AsyncIterator[str]:
    """Serve, and give the address. If the controller's loop fails, so does the block."""
    home, workers = plan.home, [service for service in plan.services if service != "controller"]
    server, address = listen(plan.listen, home.token())
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    async with AsyncExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, home.in_use())
        log = home.open_log()
        stack.callback(log.close)
        stack.push_async_callback(server.stop, 1)
        loops: list[Callable[[], Coroutine[None, None, None]]] = []
        notary = None
        if "authority" in workers:
            notary = Notary(log, home.key("authority"), home.folder("checkpoints"))
            stack.push_async_callback(notary.settle)
            loops.append(notary.watch)
        if workers:
            name = secrets.token_hex(6)
            models = ModelPool(home.artifacts(), home.folder("cache"))
            stack.push_async_callback(models.close)
            scratch = stack.enter_context(_scratch(home, name))
            keys: dict[Service, Ed25519PrivateKey] = {name: home.key(name) for name in workers}
            replica = Replica(name, keys, log, home.artifacts(), models, scratch, plan.slots)
            _add_workers(server, replica, home, notary)
            stack.push_async_callback(replica.drain, plan.drain_seconds)

        if "controller" in plan.services:
            fleet = Fleet([*plan.replicas, *([address] if workers else [])], home.token())
            stack.push_async_callback(fleet.close)
            loops += [fleet.watch, _add_controller(server, plan, log, fleet).drive]
        if plan.metrics:
            host, _, port = plan.metrics.rpartition(":")
            stack.callback(start_http_server(int(port), host.strip("[]"))[0].shutdown)
        await server.start()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop()) for loop in loops]
            yield address
            for task in tasks:
                task.cancel()


def _add_workers(
    server: grpc.aio.Server, replica: Replica, home: Home, notary: Notary | None
) -> None:
    hidden = (home.path,)
    stubs.add_ReplicaServiceServicer_to_server(replica, server)
    if "executor" in replica.keys:
        stubs.add_ExecutorServiceServicer_to_server(Executor(replica, hidden), server)
    if "evaluator" in replica.keys:
        stubs.add_EvaluatorServiceServicer_to_server(Evaluator(replica), server)
    if "optimizer" in replica.keys:
        stubs.add_OptimizerServiceServicer_to_server(Optimizer(replica), server)
    if "selector" in replica.keys:
        stubs.add_SelectorServiceServicer_to_server(Selector(replica), server)
    if "trainer" in replica.keys:
        stubs.add_TrainerServiceServicer_to_server(Trainer(replica), server)
    if notary:
        stubs.add_AuthorityServiceServicer_to_server(
            Authority(replica, notary, home.sealed(), hidden), server
        )


def _add_controller(server: grpc.aio.Server, plan: Plan, log: EventLog, fleet: Fleet) -> Driver:
    home = plan.home
    journal, claims = Journal(log, home.key("controller")), Claims(home, embedded=plan.embedded)
    trusted = None if plan.embedded else {*plan.trusted, public_key(home.key("principal"))}
    driver = Driver(journal, fleet, claims, trusted)
    add_ControllerServiceServicer_to_server(Controller(driver, home), server)
    if plan.metrics:
        REGISTRY.register(WaitingChanges(journal.ledger))
    return driver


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
