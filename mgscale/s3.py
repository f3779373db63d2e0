"""S3 through s3fs, made to wait out an outage and never to mistake one for a missing or damaged file."""

import asyncio
import errno
import time
from contextlib import closing
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Self

from botocore.exceptions import BotoCoreError, ConnectionError, IncompleteReadError, NoCredentialsError
from s3fs.core import S3_RETRYABLE_ERRORS, S3FileSystem
from upath.implementations.cloud import S3Path

from mgscale.errors import StorageError

PATIENCE_S = 60
_PAUSE_S = 1
# Most files are opened for their header alone, and s3fs would read 50 MB ahead.
_READ_AHEAD = 1 << 16
_PASSING = (ConnectionError, IncompleteReadError, *S3_RETRYABLE_ERRORS)
_CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, on every node"


class S3Location(S3Path):
    """Uses the filesystem below, without taking over `s3://` for the rest of the process."""

    __slots__ = ()

    def __new__(cls, *args: Any, **options: Any) -> Self:
        return object.__new__(cls)

    @classmethod
    def _fs_factory(cls, *_: Any) -> Any:
        return _FileSystem(use_listings_cache=False, config_kwargs={"retries": {"total_max_attempts": 1}})

    def write_if(self, data: bytes, etag: str) -> None:
        """Write only if the object has this ETag or, without one, is not there. Else raises `FileExistsError`."""
        self.fs.pipe_file(self.path, data, **({"IfMatch": etag} if etag else {"IfNoneMatch": "*"}))


@dataclass(frozen=True)
class _Received:
    """A body that was read along with its request, so that one which breaks off is asked for again as patiently."""

    data: BytesIO

    async def read(self, size: int = -1) -> bytes:
        return self.data.read(size)

    def close(self) -> None:
        self.data.close()


class _FileSystem(S3FileSystem):
    async def _call_s3(self, method: str, *args: Any, **request: Any) -> Any:
        """Every request passes through here."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                response = await super()._call_s3(method, *args, **request)
                # s3fs drops the answer for a whole large object, and asks again for its ranges.
                if method == "get_object" and (
                    "Range" in request or response["ContentLength"] <= self.default_block_size
                ):
                    with closing(response["Body"]) as body:
                        response["Body"] = _Received(BytesIO(await body.read()))
                return response
            except (OSError, BotoCoreError, ValueError, *_PASSING) as error:
                place = f"s3://{request.get('Bucket')}/{request.get('Key') or request.get('Prefix') or ''}"
                if lasting := _lasting(error, place):
                    raise lasting from None
                if time.monotonic() > deadline:
                    raise StorageError(
                        f"S3 has not served {place} for {PATIENCE_S} s ({type(error).__name__}). "
                        "Check the network and AWS_ENDPOINT_URL, then repeat the command to resume it."
                    ) from None
            await asyncio.sleep(_PAUSE_S)

    async def _isfile(self, path: str) -> bool:
        """fsspec answers no on any error."""
        return await self._exists(path) and (await self._info(path))["type"] == "file"

    async def _mkdir(self, *args: Any, **options: Any) -> None:
        """s3fs would create the bucket."""

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None, **options: Any) -> Any:
        return super()._open(path, mode, block_size or (_READ_AHEAD if mode == "rb" else None), **options)


def _lasting(error: BaseException, place: str) -> OSError | StorageError | None:
    """What to raise, unless the error may pass. A server's own words are left out, since they may quote the key id."""
    response = getattr(error.__cause__, "response", None) or {}
    code, status = response.get("Error", {}).get("Code"), response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if isinstance(error, _PASSING) or status in (408, 429, 500, 502, 503, 504):
        return None
    if code == "NoSuchBucket":
        return StorageError(f"The bucket of {place} does not exist. Create it, or check AWS_ENDPOINT_URL.")
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such object", place)
    if status in (409, 412):
        return FileExistsError(errno.EEXIST, "Another writer changed it", place)
    if isinstance(error, NoCredentialsError):
        return StorageError(f"There are no credentials for {place}. {_CREDENTIALS}.")
    if status in (401, 403):
        return StorageError(f"S3 denies access to {place} ({code}). {_CREDENTIALS}, with the right to it.")
    return StorageError(f"Cannot use {place} ({code or type(error).__name__}). Check the URL and the AWS_* variables.")
