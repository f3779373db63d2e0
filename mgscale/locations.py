"""Where a file lies: on a local disk, or at a URL such as `s3://bucket/key`.

A local location is a plain `Path`. Any other is a `UPath`, which has the same methods but is no `os.PathLike`.
"""

import os
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from upath import UPath

from mgscale.errors import InputError

Location = Path | UPath
Where = str | Path | UPath  # a location as a user gives it

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)")
_SECRET = re.compile(r"://[^/]*:.*@[^/]*\.|://[^/]*:[^/]*@|s3://[^/]*:|\?.*=")


def locate(where: Where) -> Location:
    text = str(where)
    url = _URL.match(text)
    if not url:
        if text.startswith("s3:/"):
            raise InputError("A URL starts with two slashes, as in s3://bucket/key. In Python, pass it as a string.")
        return Path(text)
    scheme, rest = url[1].lower(), text[url.start(2) :].rstrip("/")
    if scheme == "file":
        return Path(unquote(text[url.end(2) :]))
    if _SECRET.search(text):
        # The URL is not shown: stores, reports and logs all name their files.
        raise InputError(f"A {scheme}:// URL holds a password or a query. Give credentials in the environment instead.")
    if not rest or (scheme == "s3" and not url[2]):
        raise InputError(f"{text} names no bucket or host.")
    try:
        if scheme == "s3":
            from mgscale.s3 import S3Location

            return S3Location(f"s3://{rest}")
        location = UPath(f"{scheme}://{rest}")
        _ = location.fs
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot use {scheme}:// URLs: {error}") from None
    return location


def is_url(where: Where) -> bool:
    return _URL.match(str(where)) is not None


def absolute(location: Location) -> str:
    """One spelling for each file, which means the same in any process."""
    return os.path.realpath(location) if isinstance(location, Path) else str(location.resolve())


def follow(folder: Location, reference: str) -> str:
    """The `absolute` file that a URL, an absolute path or a path from `folder` refers to."""
    return absolute(locate(reference) if reference.startswith("/") or is_url(reference) else folder / reference)


def refer(folder: Location, target: str) -> str:
    """The reference that `follow` turns into `target`. It is relative where it can be, so both may move together."""
    start = absolute(folder)
    origins = {url and url[0] for url in map(_URL.match, (start, target))}
    return posixpath.relpath(f"/{target}", f"/{start}") if len(origins) == 1 else target


def files_under(folder: Location) -> list[str]:
    """The files at any depth, in order, as paths from `folder`. An object store has no folders apart from them."""
    if isinstance(folder, Path):
        return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    start = f"{folder.path.rstrip('/')}/"
    names = (name for name in folder.fs.find(folder.path) if name.startswith(start) and not name.endswith("/"))
    return sorted(name.removeprefix(start) for name in names)


def file_stamp(file: Where) -> str:
    """The file's size, a colon, and what changes when the file does. Empty for a file that is not there."""
    location = locate(file)
    try:
        if isinstance(location, Path):
            status = location.stat()
            return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        info = location.fs.info(location.path)
    except OSError:
        return ""
    return f"{info['size']}:{info.get('ETag') or location.fs.ukey(location.path)}"
