import os
import sys

from agents import Agent, Runner, function_tool, set_default_openai_api

ORDERS = {"A17": "shipped", "B42": "delayed", "C03": "refunded", "D88": "shipped", "E51": "delayed"}


@function_tool
def order_status(order: str) -> str:
    """The status of an order, by its number."""
    return ORDERS.get(order, "unknown")


set_default_openai_api("chat_completions")
prompt, model = os.environ["MASSLOOP_PROMPT"], os.environ["OPENAI_MODEL"]
agent = Agent(name="support", instructions=prompt, model=model, tools=[order_status])
print(Runner.run_sync(agent, sys.stdin.read()).final_output)
