"""A lock on S3: an object that its holder keeps rewriting.

It only saves work. Two holders at once would compute some runs twice, and corrupt nothing.
"""

import os
import platform
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime

import psutil
from botocore.exceptions import ClientError

from replicate.storage.s3_client import client, plain_errors, status_of
from trainables.errors import InputError

RENEW_SECONDS = 10
EXPIRY_SECONDS = 45
POLL_SECONDS = 2
SECONDS_TO_RELEASE = 2


class Lease:
    """The lock at one key."""

    def __init__(self, bucket: str, key: str) -> None:
        self._bucket, self._key, self._etag = bucket, key, ""

    @contextmanager
    def hold(self, on_wait: Callable[[], None]) -> Iterator[None]:
        if not self._take():
            on_wait()
            while not self._take_despite_outages():
                time.sleep(POLL_SECONDS)
        released = threading.Event()
        keeper = threading.Thread(target=self._keep, args=(released,), daemon=True)
        keeper.start()
        try:
            yield
        finally:
            released.set()
            keeper.join(SECONDS_TO_RELEASE)  # otherwise it expires

    def is_held(self) -> bool:
        return self._condition_to_take() is None

    def _take(self) -> bool:
        condition = self._condition_to_take()
        return condition is not None and self._put(**condition)

    def _take_despite_outages(self) -> bool:
        with suppress(ConnectionError):
            return self._take()
        return False

    def _condition_to_take(self) -> dict[str, str] | None:
        with plain_errors("read", self._bucket, self._key):
            try:
                found = client().get_object(Bucket=self._bucket, Key=self._key)
            except client().exceptions.NoSuchKey:
                return {"IfNoneMatch": "*"}
            host, _, rest = found["Body"].read().decode(errors="replace").partition(" ")
        pid = rest.partition(" ")[0]
        has_died = host == platform.node() and pid.isdigit() and not psutil.pid_exists(int(pid))
        # By the server's clock, which all drivers share.
        now = parsedate_to_datetime(found["ResponseMetadata"]["HTTPHeaders"]["date"])
        has_expired = (now - found["LastModified"]).total_seconds() > EXPIRY_SECONDS
        return {"IfMatch": found["ETag"]} if has_died or has_expired else None

    def _put(self, **condition: str) -> bool:
        body = f"{platform.node()} {os.getpid()} {uuid.uuid4()}".encode()
        with plain_errors("write", self._bucket, self._key):
            try:
                address = {"Bucket": self._bucket, "Key": self._key}
                self._etag = client().put_object(**address, Body=body, **condition)["ETag"]
            except ClientError as error:
                status, code = status_of(error)
                if status in (409, 412) or code == "NoSuchKey":  # another driver was quicker
                    return False
                raise
        return True

    def _keep(self, released: threading.Event) -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError, InputError):
                if not (self._put(IfMatch=self._etag) or self._take()):
                    return  # it expired, and is another's now
        with suppress(OSError, InputError), plain_errors("delete", self._bucket, self._key):
            if client().head_object(Bucket=self._bucket, Key=self._key)["ETag"] == self._etag:
                client().delete_object(Bucket=self._bucket, Key=self._key)
