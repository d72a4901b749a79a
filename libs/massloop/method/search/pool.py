"""The workflows that a pooled search has in the running, and what it believes of each."""

from collections.abc import Mapping

from pydantic import BaseModel

from massloop.method.search.belief import Belief

DRIFT = -0.3
"""Most edits make a workflow worse."""
SHARPNESS = 2.0


class Candidate(BaseModel):
    episode: str
    proposal: str = ""
    """Its label."""
    cleared: bool = True


class Pool(BaseModel):
    belief: Belief = Belief()
    """About each candidate, by its digest, and each one's episode, by its work id."""
    candidates: dict[str, Candidate] = {}
    second_runs: int = 0

    def enter(self, workflow: str, parent: str, candidate: Candidate) -> None:
        self.candidates[workflow] = candidate
        self.belief.add(workflow, parent, DRIFT if parent else 0)
        self.belief.add(candidate.episode, workflow)

    def learn(self, episode: str, shares: Mapping[str, float]) -> None:
        """`shares` are what it won, by opponent."""
        for opponent, share in shares.items():
            self.belief.observe(episode, opponent, share, SHARPNESS)

    def ranked(self) -> list[str]:
        """Best first. Of equals, the older."""
        return sorted(self.candidates, key=lambda workflow: -self.belief.mean(workflow))

    def opponents(self, first: str, but: str = "") -> list[str]:
        """The episode of `first`, and then the best of the others."""
        rest = [one.episode for name, one in self.candidates.items() if name not in (first, but)]
        return [self.candidates[first].episode, *sorted(rest, key=lambda e: -self.belief.mean(e))]

    def notes(self, workflows: list[str]) -> str:
        self.candidates = {name: one for name, one in self.candidates.items() if name in workflows}
        self.belief.keep({*self.candidates, *(one.episode for one in self.candidates.values())})
        return self.model_dump_json()
