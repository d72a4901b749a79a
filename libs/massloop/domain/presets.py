"""Named sets of settings."""

from massloop.domain.documents import JsonObject

# The allowances of tokens and time are not published. They leave a reasoning model room to think.
PRESETS: dict[str, JsonObject] = {
    "paper": {
        "draw_holdout": False,
        "model": {"name": "Qwen/Qwen3.6-27B", "temperature": 0.6, "top_p": 0.95, "top_k": 20},
        "episode": {
            "orchestration": "free",
            "contracts": "advisory",
            "workers_see_task": False,
            "max_tokens": 400_000,
            "max_reply_tokens": 16_384,
            "timeout_seconds": 14_400,
        },
        "search": {
            "strategy": "incumbent",
            "iterations": 11,
            "start": "first",
            "proposals": "whole",
            "max_tokens": 16_384,
        },
        "judge": {"facts_first": False, "both_orders": False, "max_tokens": 8_192, "tests": 0},
        "collection": {
            "episodes": 18,
            "keep": 15,
            "validation": 1,
            "reuse": False,
            "ranking": "ring",
            "opponents": 6,
            "against_bare": "win",
        },
        "training": {
            "rank": 64,
            "alpha": 128,
            "dropout": 0.05,
            "learning_rate": 3e-5,
            "betas": [0.9, 0.95],
            "warmup_steps": 5,
            "final_rate": 0.1,
            "steps": 1624,
            "windows_per_step": 3,
            "window_tokens": 49_152,
            "overlap_tokens": 8_192,
            "orchestrator_share": 1 / 3,
            "save_every": 50,
            "validate_every": 150,
        },
    }
}
