"""Training with no child process, which would import PyTorch again."""

import random

from massloop.domain.dataset import WINDOWS_FILE, Window
from massloop_trainer import entry


async def in_this_process(spec, spec_file, on_progress):
    lines = []
    assert entry.run(spec, lines.append)
    for line in lines[:-1]:
        await on_progress(line)
    return lines[-1]


def write_windows(folder, lengths=(9, 30, 14, 70, 20)):
    """A task for each length, of which two have a rival, and three windows to validate on."""
    chance, lines = random.Random(0), []
    for task, length in enumerate(lengths):
        prompt = chance.choices(range(3, 200), k=length)
        for split in ["train", *["rejected"] * (task in (1, 2)), *["validation"] * (task < 3)]:
            tokens = prompt + chance.choices(range(3, 200), k=5)
            fields = {"task_id": str(task), "split": split, "orchestrator": True}
            window = Window(token_ids=tokens, supervised=[(length, length + 5)], **fields)
            lines.append(window.to_json() + "\n")
    folder.mkdir(exist_ok=True)
    (folder / WINDOWS_FILE).write_text("".join(lines))
    return folder
