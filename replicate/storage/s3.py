"""Files and folders on S3."""

import hashlib
import re
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

from platformdirs import user_cache_path

from replicate.storage.places import Place
from replicate.storage.s3_client import client, plain_errors
from replicate.storage.s3_lease import Lease
from trainables.errors import InputError
from trainables.files import whole_file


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
            try:
                return bytes(client().get_object(**self._address)["Body"].read())
            except client().exceptions.NoSuchKey:
                return None

    def write(self, content: bytes) -> None:
        with self._doing("write"):
            client().put_object(**self._address, Body=content)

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
            # Entering the body itself would give the raw stream, which checks no length.
            with closing(found["Body"]) as body:
                if not path.exists() or path.stat().st_size != found["ContentLength"]:
                    with whole_file(path) as file:
                        shutil.copyfileobj(body, file)
        return path

    def lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        return Lease(self.bucket, self.key).hold(on_wait)

    def is_locked(self) -> bool:
        return Lease(self.bucket, self.key).is_held()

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
