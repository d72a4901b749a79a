"""A simulated run whose artifacts are real, and the means to export it and to tamper with it."""

import json
import zipfile
from functools import cache

from massloop.adapters.artifacts.store import ArtifactStore, MissingArtifactError
from massloop.adapters.artifacts.trees import Entry, Tree
from massloop.audit import bundle
from massloop.audit.checkpoints import sign_checkpoint
from massloop.audit.export import export_bundle
from massloop.audit.verify import verify_bundle, verify_log
from massloop.domain.dataset import MANIFEST_FILE, DatasetManifest, Source
from massloop.domain.documents import digest_of
from massloop.domain.task import Task
from massloop.domain.workflow import Workflow
from massloop.governance.classifier import classify
from massloop.state.events import open_record, public_key, sign
from massloop.state.ledger import Ledger
from massloop.state.work import kind_of
from tests.support.world import KEYS, World, result_of, task

TRUST = public_key(KEYS["principal"])


class KeyValueStore(ArtifactStore):
    def __init__(self):
        self.held = {}

    def put_file(self, file):
        data = file.read()
        self.held[digest_of(data)] = data
        return digest_of(data)

    def _read(self, digest):
        if digest not in self.held:
            raise MissingArtifactError(f"no artifact {digest}")
        yield self.held[digest]

    def tree(self, files):
        entries = [Entry(path=path, content=self.put(data)) for path, data in files.items()]
        return self.put_document(Tree(entries=entries))

    def workflow(self, words, size=1):
        agents = [{"id": f"a{n}", "role": "Writer", "instruction": words} for n in range(size)]
        return self.put_document(Workflow(agents=agents))


class Recorded(World):
    def __init__(self, splits=None, twist=None, store=None, **options):
        """`twist(world, work, result)` may alter a service's result before it is signed."""
        self.store, self.twist = store or KeyValueStore(), twist or (lambda *_: None)
        tasks = [
            task(
                name,
                split,
                task=self.store.put_document(Task(id=name, instruction="Write.")),
                workflow=self.store.workflow(name),
            )
            for name, split in (splits or {"a": "train", "h": "holdout"}).items()
        ]
        defaults = {"generations": 1, "collection": {"against_bare": "skip"}}
        super().__init__(tasks, self._stored, **{**defaults, **options})

    def _stored(self, work):
        result, store, own = result_of(work), self.store, f"{self.focus} {work.id}".encode()
        match kind_of(work):
            case "episode":
                result.checks_passed, result.episode = 1, store.put(b"episode " + own)
                result.trajectory = store.put(b"trajectory " + own)
                result.workspace = store.tree({"answer.txt": own})
            case "verdict":
                result.verdict = store.put(b"verdict " + own)
            case "proposal":
                result.workflow = store.workflow(work.id, size=len(work.proposal.history) % 2 + 1)
            case "review":
                review = work.review
                pair = [store.get_document(d, Workflow) for d in (review.before, review.after)]
                result = classify(*pair, review.max_agents, review.tools)
            case "dataset":
                result.dataset = self.dataset(self.sources())
            case "training":
                result.adapter = store.tree({"adapter.safetensors": own})
        self.twist(self, work, result)
        return result

    def sources(self):
        return [
            Source(task_id=name, split=split, trajectory=digest)
            for name, track in self.run.generations[-1].task_states.items()
            for split in ("train", "validation")
            for digest in getattr(track.chosen, split, ())
        ]

    def dataset(self, sources):
        counts = ("conversations", "train_windows", "validation_windows", "supervised_tokens")
        manifest = DatasetManifest(
            model="simulated", revision=None, sources=sources, **dict.fromkeys(counts, 1)
        )
        return self.store.tree({MANIFEST_FILE: manifest.to_json().encode()})

    def place(self, kind, which=0):
        """The sequence number of an event of this kind."""
        return [n for n, event in enumerate(self.accepted, 1) if event.HasField(kind)][which]

    def checkpoint(self, signer="authority"):
        return sign_checkpoint(KEYS[signer], self.state.id, self.state.tree, 0)

    def export(self, path, *ancestors, without_bulk=False):
        logs = {world.state.id: world.log for world in (self, *ancestors)}

        def seal(mandate, events, subject):
            return sign_checkpoint(KEYS["authority"], mandate, self.state.tree, 0, subject)

        self.exported = export_bundle(logs.get, self.store, seal, self.state.id, path, without_bulk)
        return path

    def audit(self, path, *ancestors, kept=(), **options):
        return verify_bundle(self.export(path, *ancestors, **options), TRUST, kept)

    def audit_live(self, log=None, kept=(), latest=bytes):
        records = self.log if log is None else log
        return verify_log(
            lambda _: records, self.store, self.state.id, TRUST, kept, latest, lambda _: ()
        )


@cache
def approved_run():
    """Finished, with each change approved by a person. Tests must leave it as it is."""
    world = Recorded(terms={"standing": {}})
    while world.finish().run.waiting:
        world.answer_change(next(iter(world.run.waiting.values())).request)
    assert world.run.completed
    return world


def signed_again(record, signer, **fields):
    event, _ = open_record(record)
    for name, value in fields.items():
        setattr(event, name, value)
    return sign(event, KEYS[signer])


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def numbered(records):
    return [bundle.Line(sequence=n, record=record) for n, record in enumerate(records, 1)]


def reseal(path, lines=None, members=None, signer="authority"):
    """Rewrite a bundle as a thief of the authority's key could. None removes a member."""
    held = members_of(path) | (members or {})
    mandate = json.loads(members_of(path)[bundle.MANIFEST])["mandate"]
    name = bundle.records_member(mandate)
    if lines is not None:
        held[name] = "".join(f"{line.model_dump_json()}\n" for line in lines).encode()
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in held.items():
            if data is not None:
                archive.writestr(member, data)
    ledger = Ledger(lambda _: ())
    for text in held[name].splitlines():
        ledger.land(mandate, bundle.Line.model_validate_json(text).record)
    body = path.read_bytes()[:-2]
    seal = sign_checkpoint(KEYS[signer], mandate, ledger.state(mandate).tree, 0, digest_of(body))
    path.write_bytes(body + bundle.trailer(seal))
    return path


def first(audit):
    assert not audit.ok
    return audit.problems[0].sequence, audit.problems[0].message
