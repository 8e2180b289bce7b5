"""Output appears whole or not at all, and a file that is replaced keeps its owner and its permissions."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from winnable.errors import InputError

_ACCESS_LIST = "system.posix_acl_access"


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
            temporaries.append(target.with_name(f".partial-{secrets.token_hex(4)}-{target.name}"))
            _reserve(temporaries[-1], target)
            cleanup.callback(temporaries[-1].unlink, missing_ok=True)
        yield temporaries
        for temporary in temporaries:
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
        for temporary, target in zip(temporaries, targets, strict=True):
            if not target.exists() or _inherit_access(temporary, target):
                temporary.replace(target)
            else:
                _copy_over(temporary, target)


def check_replaceable(path: Path) -> None:
    """Refuse what is not a file, and a file that its permissions protect, which a rename would replace regardless."""
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"Cannot replace {path}: you have no permission to change it. Choose another name.")


def _reserve(temporary: Path, target: Path) -> None:
    check_replaceable(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # What replaces a file stays private until it is given that file's permissions.
        temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. Choose another place.") from error


def _inherit_access(temporary: Path, target: Path) -> bool:
    """Give the new file the old one's owner, group, mode and access list. False if this user may not."""
    old, new = target.stat(), temporary.stat()
    try:
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            os.chown(temporary, old.st_uid, old.st_gid)
    except OSError:
        return False
    if sys.platform == "linux":
        # The folder may have handed down an access list that the old file did not have.
        with suppress(OSError):
            os.removexattr(temporary, _ACCESS_LIST)
    shutil.copystat(target, temporary)
    os.utime(temporary, ns=(new.st_atime_ns, new.st_mtime_ns))
    return True


def _copy_over(temporary: Path, target: Path) -> None:
    """Only root can give a file away, so a colleague's file stays theirs only if it is rewritten where it is."""
    old_size = target.stat().st_size
    with temporary.open("rb") as new:
        try:
            # The file grows first, so that a full disk is met while the old contents are still whole.
            with target.open("ab") as old:
                new.seek(old_size)
                shutil.copyfileobj(new, old)
        except BaseException:
            os.truncate(target, old_size)
            raise

        def overwrite() -> None:
            with target.open("rb+") as old:
                new.seek(0)
                shutil.copyfileobj(new, old)
                old.truncate()

        try:
            overwrite()
        except KeyboardInterrupt:
            # The old contents are gone by now, so the only whole file to leave is the new one.
            overwrite()
            raise
