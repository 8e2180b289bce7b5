"""Output appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from winnable.errors import InputError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block finishes."""
    with atomic_paths(path) as (temporary,):
        yield temporary


@contextmanager
def atomic_paths(*paths: str | os.PathLike[str]) -> Iterator[list[Path]]:
    """The same for files that belong together: none is replaced until all are safely written."""
    targets = [Path(path).resolve() for path in paths]
    with ExitStack() as cleanup:
        temporaries = []
        for target in targets:
            temporaries.append(_reserve_beside(target))
            cleanup.callback(temporaries[-1].unlink, missing_ok=True)
        yield temporaries
        for temporary in temporaries:
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
        for temporary, target in zip(temporaries, targets, strict=True):
            temporary.replace(target)


def _reserve_beside(target: Path) -> Path:
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {target}: it is a folder or a device. Name a file.")
    temporary = target.with_name(f".partial-{secrets.token_hex(4)}-{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. Choose another place.") from error
    if target.exists():
        # A private file must not become readable by others because it was rewritten.
        shutil.copymode(target, temporary)
        temporary.chmod(temporary.stat().st_mode | 0o600)
    return temporary
