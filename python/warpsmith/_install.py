"""Where the command and NVIDIA's wheels lie."""

import importlib.util
import os
import sys
from pathlib import Path

from . import _core

COMMAND = str(Path(_core.__file__).with_name("bin") / "warpsmith")


def library_folders() -> list[str]:
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    return [str(folder) for root in roots for name in ("cu13", "cudnn") if (folder := Path(root, name, "lib")).is_dir()]


def command_environment() -> dict[str, str]:
    """Lets the command find those libraries, and this Python."""
    folders = [os.environ.get("LD_LIBRARY_PATH", ""), *library_folders()]
    return {"WARPSMITH_PYTHON": sys.executable, **os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
