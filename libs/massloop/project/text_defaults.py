"""What a config of text tasks gets for the keys that it leaves out.

A list has hundreds of rows where a folder has a few tasks, so what is spent on each is small.
"""

from massloop.domain.documents import JsonObject
from massloop.project.nodes import Node, laid_over, node_of

TEXT_DEFAULTS: JsonObject = {
    "generations": 1,
    # No tool, so no sandbox. A reply's limit leaves a reasoning model room to think.
    "episode": {"tools": [], "max_reply_tokens": 2_048, "max_tokens": 16_384, "max_retries": 2},
    # Calls are short, and a model answers many in one batch.
    "executors": {"slots": 16},
    "search": {
        "strategy": "race",
        "max_agents": 6,
        "staged": {
            "tasks": 24,
            "blocks": ["aggregate", "reflect"],
            "rounds": 3,
            "instructions": 2,
            "exemplars": 4,
            "topologies": 2,
            "repeats": 1,
        },
    },
    "judge": {"tests": 1},
    # A row's second-best reply is to the same prompt as its best, so it could validate nothing.
    # Team and model agree on most rows, and a team that had to win would give almost no data.
    "collection": {"episodes": 2, "keep": 1, "validation": 0, "against_bare": "skip"},
    # About two passes over 200 rows.
    "training": {"rank": 8, "alpha": 16, "learning_rate": 2e-4, "steps": 50, "windows_per_step": 8},
}


def with_text_defaults(config: Node) -> Node:
    """`config` has its preset already, which wins over these as the user's own keys do."""
    executor = (roles := config.get("roles")) and roles.get("executor")
    model = executor or config.get("model")
    greedy = {"episode": {"greedy": not (model and model.get("temperature"))}}
    defaults = laid_over(node_of(TEXT_DEFAULTS, config.place), node_of(greedy, config.place))
    return laid_over(defaults, config)
