"""An export of a run on a list, written without the run."""

from massloop.client.show import workflow_yaml
from massloop.inference.exported import WORKFLOW_FILE, write_recipe
from massloop.inference.recipe import Recipe


def write_export(folder, model, *, template="text", choices=(), workflow=None, **more):
    """`model` is a server's URL, or the model's settings."""
    model = {"name": "scripted", "url": model} if isinstance(model, str) else model
    text = {"template": template, "choices": choices}
    recipe = Recipe(
        run="r",
        generation=1,
        promoted=True,
        task={"id": "input", "instruction": "Name the kind.", "text": text},
        workflow=workflow,
        adapter=more.pop("adapter", None),
        settings={
            "model": model,
            "episode": {"tools": [], "max_retries": 1, "greedy": True},
            **more,
        },
    )
    folder.mkdir(exist_ok=True)
    write_recipe(recipe, folder)
    if recipe.workflow:
        (folder / WORKFLOW_FILE).write_text(workflow_yaml(recipe.workflow), encoding="utf-8")
    return folder


def shouting(request):
    return request["messages"][-1]["content"].upper()
