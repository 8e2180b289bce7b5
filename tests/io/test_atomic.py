import errno
import os
import shutil
import struct

import pytest

from winnable import InputError
from winnable.io.atomic import atomic_path, atomic_paths

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
# As the kernel stores it: the owner may write, user 4321 may read, and the group and others may do nothing.
ENTRIES = [(0x01, 6, -1), (0x02, 4, 4321), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
ACCESS_LIST = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in ENTRIES)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "scores.csv").write_text("earlier")
    return tmp_path / "scores.csv"


def rewrite(path, text="later"):
    with atomic_path(path) as temporary:
        assert temporary.stat().st_mode & 0o077 == 0
        temporary.write_text(text)
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [(path.name, text)]


def test_a_failed_write_leaves_earlier_files_whole(path):
    with pytest.raises(KeyboardInterrupt), atomic_paths(path, path.with_name("b.txt")) as temporaries:
        temporaries[0].write_text("later")
        raise KeyboardInterrupt
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "earlier")]


def test_a_replaced_file_keeps_its_owner_and_mode_but_not_its_date(path):
    owner = (1234, 5678) if os.getuid() == 0 else (os.getuid(), max([os.getgid(), *os.getgroups()]))
    os.chown(path, *owner)
    os.utime(path, (0, 0))
    path.chmod(0o640)
    rewrite(path)
    found = path.stat()
    assert (found.st_uid, found.st_gid, found.st_mode & 0o777, found.st_mtime > 0) == (*owner, 0o640, True)


def test_a_replaced_file_keeps_its_access_list_and_gains_none(path, unavailable):
    try:
        os.setxattr(path.parent, DEFAULT, ACCESS_LIST)
    except (OSError, AttributeError):
        unavailable("this file system has no POSIX access lists")
    rewrite(path)
    assert ACCESS not in os.listxattr(path)
    os.removexattr(path.parent, DEFAULT)
    os.setxattr(path, ACCESS, ACCESS_LIST)
    rewrite(path)
    assert os.getxattr(path, ACCESS) == ACCESS_LIST


@pytest.fixture
def colleagues(path, monkeypatch):
    monkeypatch.setattr("winnable.io.atomic._inherit_access", lambda *_: False)
    return path


@pytest.mark.parametrize("text", ["less", "much longer than before"])
def test_a_colleagues_file_is_rewritten_in_place(colleagues, text):
    before = colleagues.stat().st_ino
    rewrite(colleagues, text)
    assert colleagues.stat().st_ino == before


@pytest.mark.parametrize(
    ("step", "mishap", "left"), [(1, OSError(errno.ENOSPC, "Full"), "earlier"), (2, KeyboardInterrupt(), "much later")]
)
def test_a_colleagues_file_is_whole_after_a_mishap(colleagues, monkeypatch, step, mishap, left):
    steps = []

    def copy(source, target):
        steps.append(target.write(source.read(2)))
        if len(steps) == step:
            raise mishap
        target.write(source.read())

    monkeypatch.setattr(shutil, "copyfileobj", copy)
    with pytest.raises(type(mishap)):
        rewrite(colleagues, "much later")
    assert colleagues.read_text() == left


def test_a_write_protected_file_is_not_replaced(path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write to any file.
    with pytest.raises(InputError, match="no permission to change it"):
        rewrite(path)
    assert path.read_text() == "earlier"
