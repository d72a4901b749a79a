"""The shape of the team that a staged search's design compiles to."""

from massloop.v1.work_pb2 import Design

PREDICTOR = "predictor"


def chains(design: Design) -> int:
    """How many predictors answer independently. A debate takes at least two."""
    return max(design.aggregate, 2 if design.debate else 1)


def debaters(design: Design) -> list[int]:
    """How many speak in each round. With no vote to follow, the last round's one decides."""
    rounds = [chains(design)] * design.debate
    return [*rounds[:-1], 1] if rounds and design.aggregate <= 1 else rounds


def team_size(design: Design) -> int:
    """The agents of the compiled workflow. Rounds of reflection are returns, and add none."""
    chain = 1 + design.execute + (design.reflect > 0)
    vote = design.aggregate > 1
    parts = design.decompose and 1 + design.decompose
    return design.summarise + parts + chains(design) * chain + sum(debaters(design)) + vote
