"""Training with no child process, which would import PyTorch again."""

from massloop_trainer import entry


async def in_this_process(spec, spec_file, on_progress):
    lines = []
    assert entry.run(spec, lines.append)
    for line in lines[:-1]:
        await on_progress(line)
    return lines[-1]
