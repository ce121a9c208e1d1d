"""Files and folders on S3."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

from platformdirs import user_cache_path

from wordlearn_io.errors import InputError
from wordlearn_io.files import whole_file, write_whole
from wordlearn_io.places import LOCK, Place
from wordlearn_io.s3_client import client, plain_errors
from wordlearn_io.s3_lease import Lease


@dataclass(frozen=True)
class S3Place(Place):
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

    def delete(self) -> None:
        with self._doing("delete"):
            client().delete_object(**self._address)

    def entries(self) -> list[str]:
        return sorted(name for name in self._list(Delimiter="/") if not name.startswith("."))

    def local_file(self) -> Path:
        """Downloaded once for each version of the object."""
        with self._doing("read"):
            found = client().get_object(**self._address)
            version = hashlib.sha256(f"{self} {found['ETag']}".encode()).hexdigest()[:16]
            path = user_cache_path("wordlearn-replicate") / version / PurePosixPath(self.key).name
            with found["Body"] as body:
                if not path.exists():
                    with whole_file(path) as file:
                        shutil.copyfileobj(body, file)
        return path

    @contextmanager
    def local_folder(self) -> Iterator[Path]:
        """A copy, whose changes are sent back."""
        names = [
            name
            for name in self._list()
            if name != LOCK and not {"", ".", ".."} & set(name.split("/"))
        ]
        before = {name: (self / name).read() or b"" for name in names}
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            for name, content in before.items():
                write_whole(folder / name, content)
            yield folder
            after = {
                path.relative_to(folder).as_posix(): path.read_bytes()
                for path in folder.rglob("*")
                if path.is_file()
            }
        for name, content in after.items():
            if content != before.get(name):
                (self / name).write(content)
        for name in before.keys() - after.keys():
            (self / name).delete()

    def lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        return Lease(self.bucket, self._prefix + LOCK).hold(on_wait)

    def is_locked(self) -> bool:
        return Lease(self.bucket, self._prefix + LOCK).is_held()

    def _list(self, **options: str) -> list[str]:
        keys = []
        with self._doing("list"):
            paginator = client().get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self.bucket, Prefix=self._prefix, **options):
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
