"""The model file: a versioned zip of JSON and arrays."""

import json
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from winnable._version import __version__
from winnable.errors import InputError, ModelFileError
from winnable.io.atomic import atomic_path
from winnable.io.codec import Decoder, Encoder
from winnable.limits import MAX_MODEL_BYTES
from winnable.storable import require

FORMAT = "winnable-model"
FORMAT_VERSION = 1
MANIFEST = "model.json"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    encoder = Encoder()
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "model": encoder.encode(model),
    }
    members = {MANIFEST: json.dumps(manifest, allow_nan=False).encode(), **encoder.members}
    if sum(map(len, members.values())) > MAX_MODEL_BYTES:
        raise InputError(f"The model is over the limit of {MAX_MODEL_BYTES:,} bytes. Fit a smaller one.")
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, content in members.items():
            # A ZipInfo carries a fixed date, so equal models give equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=3)


def load(path: str | os.PathLike[str], *, trusted: Sequence[str] = ()) -> Any:
    """Open a saved model. No code from the file is run.

    A model around your own estimator may hold types that skops does not trust by default. The error lists
    them, and `trusted` names those that you accept.
    """
    if not Path(path).is_file():
        raise ModelFileError(f"There is no model file at {path}. Check the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, trusted)
    except (InputError, PermissionError):
        raise
    except Exception as error:
        # Damage can surface as almost any exception, from zlib up to a constructor.
        raise ModelFileError(
            f"{path} is damaged, cut off or not a winnable model ({error}). Copy it again, or fit anew."
        ) from error


def _read(archive: zipfile.ZipFile, trusted: Sequence[str]) -> Any:
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_MODEL_BYTES:
        raise ModelFileError(
            f"{archive.filename} unpacks to {size:,} bytes, over the limit of {MAX_MODEL_BYTES:,}. "
            "winnable writes no such file: copy it again, or fit anew."
        )
    manifest = json.loads(archive.read(MANIFEST))
    require(manifest["format"] == FORMAT, "its format is another program's")
    if manifest["format_version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{archive.filename} has format version {manifest['format_version']}, and this winnable reads up "
            f"to version {FORMAT_VERSION}. Upgrade winnable to open a newer file."
        )
    unread = set(archive.namelist())

    def read_once(name: str) -> bytes:
        # Naming one member many times would get around the limit on size.
        require(name in unread, f"{name} is missing or named twice")
        unread.remove(name)
        return archive.read(name)

    model = Decoder(read_once, trusted).decode(manifest["model"])
    require(hasattr(model, "predict") and hasattr(model, "save"), "it holds no model")
    return model
