"""The container of a model: one safetensors file, with JSON and a checksum in its metadata."""

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from depstat.backend import FloatArray
from depstat.fairness.fitting.migration import migrate_document

FORMAT_VERSION = 3


def _compute_checksum(text: str, tensors: dict[str, FloatArray]) -> str:
    return hashlib.sha256(text.encode() + safetensors.numpy.save(tensors)).hexdigest()


def write_model(
    path: str | os.PathLike[str], document: dict[str, Any], tensors: dict[str, FloatArray]
) -> None:
    """Write to a temporary file and rename it, so that a failure leaves any old file intact."""
    text = json.dumps(document, default=lambda value: value.tolist())  # numpy values
    tensors = {name: np.array(values, order="C") for name, values in tensors.items()}
    checksum = _compute_checksum(text, tensors)
    metadata = {"depstat": str(FORMAT_VERSION), "model": text, "sha256": checksum}
    destination = Path(path).expanduser().resolve()
    if not destination.parent.is_dir() or destination.is_dir():
        raise OSError(f"`path` is {str(path)!r}. Give a file name in an existing directory.")
    with tempfile.TemporaryDirectory(dir=destination.parent) as temporary_directory:
        with open(Path(temporary_directory, "model"), "wb") as file:
            file.write(safetensors.numpy.save(tensors, metadata))
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, destination)


def read_model(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, FloatArray]]:
    """Return the JSON document and the tensors, after verifying the version and the checksum."""
    corruption_message = (
        f"{path} is corrupted, or is not a depstat model. Restore it, or save the model again."
    )
    try:
        with safetensors.safe_open(Path(path).expanduser(), "np") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        version = int(metadata["depstat"])
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ValueError(corruption_message) from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this depstat reads up to {FORMAT_VERSION}. "
            "Upgrade depstat."
        )
    if metadata.get("sha256") != _compute_checksum(metadata.get("model", ""), tensors):
        raise ValueError(corruption_message)
    return migrate_document(json.loads(metadata["model"]), tensors, version), tensors
