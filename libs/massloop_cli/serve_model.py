"""`massloop serve model`: vLLM as a config needs it, with adapters from the artifact store."""

import os
import re
import shlex
import shutil
from pathlib import Path

from massloop.artifacts.merged import unpacked_base
from massloop.artifacts.trees import Tree
from massloop.core.documents import DIGEST_PATTERN
from massloop.errors import FatalError, InputError
from massloop.home import Home
from massloop.models.published import SHELF, Published
from massloop.models.vllm import MergedBase, vllm_command
from massloop.project.config import load_settings
from massloop_cli.output import note
