"""Finds the function of `CREATE FUNCTION f AS 'module.name' LANGUAGE PYTHON`."""

import importlib
import sys
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from .functions import Function, as_function

_PARAMETERS = "pipeline.global-job-parameters"


def load(identifier: str, settings: dict[str, str]) -> Function:
    module, _, name = identifier.rpartition(".")
    if not module:
        raise ValueError("expected 'module.name'")
    for entry in settings.get("python.files", "").split(","):
        if entry.strip():
            _add_to_path(entry.strip())
    return as_function(getattr(importlib.import_module(module), name), _job_parameters(settings))


def _add_to_path(entry: str) -> None:
    """An entry is a module's file, or a folder or an archive of modules."""
    path = Path(url2pathname(urlparse(entry).path) if entry.startswith("file:") else entry).resolve()
    if not path.exists():
        raise FileNotFoundError(f"'python.files' names {entry}, which is no local file or folder")
    place = str(path.parent if path.suffix == ".py" else path)
    if place not in sys.path:
        sys.path.append(place)


def _job_parameters(settings: dict[str, str]) -> dict[str, str]:
    """Flink takes `a:1,b:2` and `{a: 1}`, and a key of its own for each parameter."""
    parameters = {}
    pairs = settings.get(_PARAMETERS, "").strip()
    if pairs.startswith("{") and pairs.endswith("}"):
        pairs = pairs[1:-1]
    for pair in pairs.split(",") if pairs else []:
        key, colon, value = pair.partition(":")
        if not colon or any(quote in pair for quote in "'\""):
            raise ValueError(f"cannot read {pair!r} as key:value; set '{_PARAMETERS}.KEY' instead")
        parameters[key.strip()] = value.strip()
    for key, value in settings.items():
        if key.startswith(f"{_PARAMETERS}."):
            parameters[key.removeprefix(f"{_PARAMETERS}.")] = value
    return parameters
