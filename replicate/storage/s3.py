"""Files and folders on S3."""

import hashlib
import io
import re
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError
from platformdirs import user_cache_path

from replicate.storage.lease import Lease, LockState
from replicate.storage.places import Place
from replicate.storage.s3_client import client, plain_errors, status_of
from trainables.errors import InputError
from trainables.files import whole_file

PART_BYTES = 32 * 2**20
# What servers answer to a condition that has failed, or that they mishandle or lack.
REFUSED_CONDITION = (400, 404, 409, 412, 501)


@dataclass(frozen=True)
class S3Place(Place):
    """An object on S3, or the prefix of some."""

    bucket: str
    key: str

    @classmethod
    def from_url(cls, url: str) -> Self:
        bucket, _, key = url.removeprefix("s3://").partition("/")
        if not re.fullmatch(r"[\w.-]+", bucket):  # not echoed: it may be KEY:SECRET@BUCKET
            raise InputError("an S3 location is s3://BUCKET/KEY, with no credentials in it.")
        return cls(bucket, "/".join(filter(None, key.split("/"))))

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "S3Place":
        return S3Place(self.bucket, self._prefix + name)

    def absolute(self) -> Self:
        return self

    def read(self) -> bytes | None:
        with self._doing("read"):
            if (found := self._get()) is None:
                return None
            self._download(found, content := io.BytesIO())
            return content.getvalue()

    def write(self, content: bytes) -> None:
        # boto3's threads would hold up an interrupt for as long as the server hangs.
        config = TransferConfig(PART_BYTES, multipart_chunksize=PART_BYTES, use_threads=False)
        with self._doing("write"):
            client().upload_fileobj(io.BytesIO(content), **self._address, Config=config)

    def delete(self, prune: bool = False) -> None:
        with self._doing("delete"):
            client().delete_object(**self._address)

    def entries(self) -> list[str]:
        return sorted(name for name in self._list() if not name.startswith("."))

    def sizes(self) -> dict[str, int]:
        with self._doing("list"):
            paginator = client().get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self.bucket, Prefix=self._prefix)
            items = [item for page in pages for item in page.get("Contents", ())]
        files = (item for item in items if not item["Key"].endswith("/"))
        return {item["Key"].removeprefix(self._prefix): item["Size"] for item in files}

    def local_file(self) -> Path:
        """Download the object, once for each version of it."""
        with self._doing("read"):
            found = client().get_object(**self._address)
            version = hashlib.sha256(f"{self} {found['ETag']}".encode()).hexdigest()[:16]
            path = user_cache_path("wordlearn-replicate") / version / PurePosixPath(self.key).name
            if path.exists() and path.stat().st_size == found["ContentLength"]:
                found["Body"].close()
            else:
                with whole_file(path) as file:
                    self._download(found, file)
        return path

    def lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        return Lease(self).hold(on_wait)

    def is_locked(self) -> bool:
        return Lease(self).is_held()

    def look(self) -> LockState | None:
        """Read this object as a lock. Its age is by the server's clock, which all drivers share."""
        with self._doing("read"):
            if (found := self._get()) is None:
                return None
            text = found["Body"].read().decode(errors="replace")
        now = found["ResponseMetadata"]["HTTPHeaders"].get("date")
        age = (parsedate_to_datetime(now) - found["LastModified"]).total_seconds() if now else 0
        return LockState(text, age, found["ETag"])

    def replace(self, seen: LockState | None, text: str) -> None:
        condition = {"IfMatch": seen.tag} if seen else {"IfNoneMatch": "*"}
        with self._doing("write"):
            try:
                client().put_object(**self._address, Body=text.encode(), **condition)
            except ClientError as error:
                if status_of(error)[0] not in REFUSED_CONDITION:
                    raise
                if self.look() == seen:  # so the condition held, and the server is at fault
                    self.write(text.encode())

    def _get(self) -> Any:
        """Begin a download. Unlike a managed one's first request, this says why it fails."""
        try:
            return client().get_object(**self._address)
        except client().exceptions.NoSuchKey:
            return None

    def _download(self, found: Any, file: IO[bytes]) -> None:
        # Entering the body itself would give the raw stream, which checks no length.
        with closing(found["Body"]) as body:
            if found["ContentLength"] < PART_BYTES:
                shutil.copyfileobj(body, file)
                return
        config = TransferConfig(PART_BYTES, multipart_chunksize=PART_BYTES)
        client().download_fileobj(**self._address, Fileobj=file, Config=config)

    def _list(self) -> list[str]:
        keys = []
        with self._doing("list"):
            paginator = client().get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self.bucket, Prefix=self._prefix, Delimiter="/"):
                keys += [item["Key"] for item in page.get("Contents", ())]
                keys += [item["Prefix"] for item in page.get("CommonPrefixes", ())]
        return [key.removeprefix(self._prefix) for key in keys if key != self._prefix]

    def _doing(self, action: str) -> AbstractContextManager[None]:
        return plain_errors(action, self.bucket, self.key)

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    @property
    def _address(self) -> dict[str, Any]:
        return {"Bucket": self.bucket, "Key": self.key}
