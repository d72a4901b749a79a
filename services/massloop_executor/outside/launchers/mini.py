"""Runs inside the sandbox: mini-swe-agent's own agent and config, with our system prompt.

The arguments are a folder of packages or an empty string, and then mini's config specs.
"""

import os
import site
import sys
from contextlib import redirect_stdout


def main(packages: str, *specs: str) -> str:
    if packages:
        site.addsitedir(packages)
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.config import builtin_config_dir, get_config_from_spec
    from minisweagent.environments.local import LocalEnvironment
    from minisweagent.models import get_model
    from minisweagent.utils.serialize import recursive_merge

    ours = {
        "agent": {"system_template": "{{ massloop_prompt }}"},
        "model": {"cost_tracking": "ignore_errors", "model_kwargs": {"timeout": 86_400}},
    }
    stock = get_config_from_spec(builtin_config_dir / "mini.yaml")
    config = recursive_merge(stock, ours, *map(get_config_from_spec, specs))
    # By a real name, LiteLLM might choose another API.
    model = get_model("openai/massloop", config["model"])
    agent = DefaultAgent(model, LocalEnvironment(**config["environment"]), **config["agent"])
    ended = agent.run(sys.stdin.read(), massloop_prompt=os.environ["MASSLOOP_PROMPT"])
    if ended["exit_status"] == "RepeatedFormatError":
        sys.exit("mini-swe-agent gave up: the model kept replying without a usable bash call")
    print(f"mini-swe-agent ended with {ended['exit_status']}", file=sys.stderr)
    return str(ended["submission"])


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):  # Its libraries print.
        answer = main(*sys.argv[1:])
    print(answer)
