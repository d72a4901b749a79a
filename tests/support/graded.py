"""A simulated model whose workflows are right on known rows, for a `World` with labels."""

from massloop.domain.documents import derive_seed
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as work
from tests.support.scripted_world import scripted
from tests.support.world import World, named, task

FIRST = named("first")


def rows(count, labelled=None, split="train"):
    names = [f"{split}{number}" for number in range(count)]
    return [
        task(name, split, workflow=FIRST, sealed=named("sealed", name) if is_labelled else None)
        for number, name in enumerate(names)
        for is_labelled in [labelled is None or number < labelled]
    ]


def chance(task_id, *salt):
    """Fixed for a row, and spread evenly from 0 to 1."""
    return derive_seed(0, task_id, *salt) / 2**31


def winner(world):
    return world.run.generations[1].task_states["@all"].search.workflow


class Graded:
    """A workflow is a dict of traits, and `right(traits, task_id)` its score on a row."""

    def __init__(self, right, complete=True):
        self.right, self.complete = right, complete
        self.traits, self.scores, self.tasks = {FIRST: {}, "": {}}, {}, []

    def __call__(self, asked):
        match asked.WhichOneof("kind"):
            case "proposal":
                traits = self._varied(asked)
                self.traits[digest := named(sorted(traits.items()))] = traits
                return results.WorkflowProposed(workflow=digest)
            case "episode":
                self.scores[asked.id] = self.right(self.traits[asked.episode.workflow], asked)
            case "inspection":
                score = self.scores[asked.inspection.episode]
                grade = named("grade", asked.id) if asked.inspection.graded and score < 1 else ""
                return results.EpisodeInspected(measures={"correct": score}, grade=grade)
            case "labels":
                labels = {
                    one.id: results.Label(trajectory=named(one.id), complete=self.complete)
                    for one in self.tasks
                    if one.sealed and one.split == "train"
                }
                return results.LabelsReleased(examples=named("examples"), labels=labels)
            case "review":
                return governance.ChangeClassified(change_class=1)
        return scripted()(asked)

    def _varied(self, asked):
        proposal, variation = asked.proposal, asked.proposal.variation
        traits, others = self.traits[proposal.incumbent], [self.traits[o] for o in variation.others]
        match variation.kind:
            case work.VARIATION_KIND_REWORD:
                return traits | {"instruction": proposal.iteration}
            case work.VARIATION_KIND_TAKE_INSTRUCTION:
                return traits | {"instruction": others[0]["instruction"]}
            case work.VARIATION_KIND_TAKE_EXEMPLARS:
                return traits | {"exemplars": others[0]["exemplars"]}
            case work.VARIATION_KIND_VOTE:
                return {"vote": tuple(tuple(one.items()) for one in (traits, *others))}
            case work.VARIATION_KIND_UNSPECIFIED:
                blocks = [field.name for field, _ in proposal.design.ListFields()]
                return traits | {"team": next(name for name in blocks if name != "prompts")}
        kind = work.VariationKind.Name(variation.kind).split("_")[2].lower()
        return traits | {"exemplars": (kind, variation.count)}

    def world(self, tasks, race=None, **settings):
        self.tasks = tasks
        defaults = {
            "signal": "auto",
            "generations": 1,
            "search": {"strategy": "race", "race": race or {}},
            "training": {"enabled": False},
            "judge": {"tests": 1},
            "collection": {"against_bare": "skip"},
        }
        return World(tasks, self, **(defaults | settings))

    def found(self, world):
        return self.traits[winner(world)]
