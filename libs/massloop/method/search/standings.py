"""Where a race stands: its champion, the candidates that are left, and those worth keeping."""

from pydantic import BaseModel

from massloop.domain.documents import derive_seed
from massloop.governance.mandate import GrantedTask
from massloop.method.task_cycle import TaskCycle

FRONT = 4


class Traits(BaseModel):
    """What a race has done to a workflow, which it cannot look into."""

    instruction: int = 0
    """The number of the proposal that wrote it."""
    exemplars: int = 0
    """How many it shows."""
    nearest: bool = False
    team: bool = False
    views: bool = False
    """Whether its agents score the choices, and so have no prompt to improve."""
    inherited: bool = False
    """Whether it descends from a workflow that the race was given, which may have any of these."""


class Candidate(BaseModel):
    workflow: str
    number: int
    """Of its proposal. The user's own workflow has none, but counts as one."""
    parent: str = ""
    traits: Traits = Traits()
    cleared: bool = True
    episode: str = ""
    """The work id of its best."""
    met: list[str] = []
    """The ids of the tasks that it has done in rounds that are closed."""
    gain: float = 0
    """Over the champion, when it last met one."""


class Standings(BaseModel):
    heat: int = 0
    """Heat 0 only scores the first workflow."""
    rung: int = 0
    proposals: int = 0
    idle: int = 0
    """Heats in a row that have not changed the champion, this one included."""
    places: int = 1
    """How many candidates the next heat has."""
    champion: Candidate | None = None
    running: list[Candidate] = []
    front: list[Candidate] = []
    """Those that lost, but were right where the champion was not. The most promising first."""
    tried: list[str] = []
    """The names of the variations that are made only once."""
    teams: int = 0
    """How many have been raced."""
    rewordings: int = 0
    invalid_rewordings: int = 0

    @property
    def cannot_reword(self) -> bool:
        """Then new instructions get only the places that no other candidate wants."""
        return 0 < self.rewordings == self.invalid_rewordings

    @property
    def finding(self) -> str:
        if self.champion is None or not self.teams:
            return ""
        if self.champion.traits.team:
            return "found a team that is ahead of every single agent that it tried"
        kept = "the workflow that it began with" if self.champion.traits.inherited else "one agent"
        return (
            f"kept {kept}: it tried {self.teams} team{'s' * (self.teams > 1)}, and none did better"
        )

    def keep(self, candidate: Candidate) -> None:
        self.front = sorted([*self.front, candidate], key=lambda each: -each.gain)[:FRONT]


def heat_tasks(cycle: TaskCycle, heat: int) -> list[GrantedTask]:
    """All training tasks, in this heat's order. Each heat starts on tasks that the last did not.

    Tasks with no label are left out if there are enough with one, or the judge cannot be trusted.
    """
    generation, settings = cycle.generation, cycle.search.race
    tasks = [task for task in generation.tasks if task.split == "train"]
    tasks.sort(key=lambda task: derive_seed(generation.number, task.task))
    graded = [task for task in tasks if task.sealed and cycle.settings.signal == "auto"]
    if graded and len(graded) < len(tasks):
        others = (task for task in tasks if not task.sealed and generation.heeds_judge)
        tasks = [*graded, *others][: max(len(graded), settings.tasks)]
    start = heat * settings.batch % len(tasks)
    return tasks[start:] + tasks[:start]
