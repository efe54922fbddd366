"""This machine's copy of the salts of cookieless visitors, in `data_dir/salts`.

Each is a file of its own, which is overwritten in place and never copied. Its name says when it expires, so that any
command can destroy it, whatever its `timezone`.
"""

import os
import re
import threading
import time
from contextlib import suppress
from datetime import date
from pathlib import Path

from .files import sync
from .times import now_ms

SALT_BYTES = 32

_NAME = re.compile(r"v1\.\d{4}-\d\d-\d\d\.until-(\d+)")


def salt_folder(data_dir: Path) -> Path:
    return data_dir / "salts"


def read_salt(data_dir: Path, day: date) -> bytes | None:
    """A file that a crash has left short or blank holds none."""
    found = (file.read_bytes() for file in sorted(salt_folder(data_dir).glob(f"v1.{day}.until-*")))
    return next((salt for salt in found if len(salt) == SALT_BYTES and any(salt)), None)


def write_salt(data_dir: Path, day: date, expires: int, salt: bytes) -> None:
    folder = salt_folder(data_dir)
    for file in {folder / f"v1.{day}.until-{expires}", *folder.glob(f"v1.{day}.until-*")}:
        _overwrite(file, salt, os.O_CREAT)
    sync(folder)


def destroy_expired_salts(data_dir: Path, now: int) -> None:
    for file in salt_folder(data_dir).glob("v1.*"):
        if (name := _NAME.fullmatch(file.name)) and int(name[1]) <= now:
            with suppress(FileNotFoundError):  # Another process was quicker.
                try:
                    _overwrite(file, bytes(SALT_BYTES))
                finally:
                    file.unlink()


def keep_destroying_salts(data_dir: Path) -> None:
    """Now, and each minute for as long as this process runs, in case no collector does."""

    def destroy() -> None:
        with suppress(OSError):  # They are another user's, then.
            destroy_expired_salts(data_dir, now_ms())

    def repeat() -> None:
        while True:
            time.sleep(60)
            destroy()

    if os.access(salt_folder(data_dir), os.W_OK):
        destroy()
        threading.Thread(target=repeat, name="expired salts", daemon=True).start()


def _overwrite(file: Path, content: bytes, flags: int = 0) -> None:
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_NOFOLLOW | flags, 0o600), "wb", buffering=0) as stream:
        stream.write(content)
        stream.truncate()
        os.fsync(stream.fileno())
