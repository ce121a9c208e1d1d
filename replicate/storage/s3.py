"""Files and folders on S3. Each way to fail has one line, and no message holds a credential."""

import hashlib
import io
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self
from urllib.parse import urlsplit

import boto3
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config
from botocore.exceptions import ClientError
from platformdirs import user_cache_path
from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError

from replicate.storage.lease import Lease, LockState
from replicate.storage.places import Place
from trainables.errors import InputError
from trainables.files import whole_file

CONNECTIONS = 16
BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
CAUSES = dict.fromkeys(BAD_KEYS, "the server rejects the AWS credentials") | {
    "RequestTimeTooSkewed": "this machine's clock is too far from the server's; set it",
    "InvalidObjectState": "the object is archived, as in Glacier; restore it first",
    "QuotaExceeded": "the quota of the bucket or its owner is used up",
    "AuthorizationHeaderMalformed": "the server wants another region; set AWS_DEFAULT_REGION",
}
PASSING = ("RequestTimeout", "OperationAborted", "IncompleteBody", "BadDigest", "NoSuchUpload")
CUT_SHORT = (
    exceptions.IncompleteReadError,
    exceptions.ResponseStreamingError,
    RetriesExceededError,
)
OUTAGES = (exceptions.ConnectionError, exceptions.HTTPClientError)
# Many other servers refuse them, or store them as part of the file.
NO_CHECKSUM_TRAILERS = Config(
    request_checksum_calculation="when_required", response_checksum_validation="when_required"
)
PART_BYTES = 32 * 2**20
# What servers answer to a condition that has failed, or that they mishandle or lack.
REFUSED_CONDITION = (400, 404, 409, 412, 501)


@cache
def client() -> Any:
    # Longer outages are the caller's to wait out, with the results kept safe meanwhile.
    config = Config(
        connect_timeout=5,
        read_timeout=20,
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=CONNECTIONS,
    )
    session = boto3.Session()
    try:
        keys = session.get_credentials()
    except (ValueError, RuntimeError):
        raise InputError("the AWS profile's source of credentials gave no usable answer.") from None
    if keys and keys.method == "env" and re.search(r"\s", f"{keys.access_key}{keys.secret_key}"):
        raise InputError("an AWS key in the environment has a space or a line end in it.")
    try:
        made = session.client("s3", config=config)
        if re.search(r"\.amazonaws\.com(\.cn)?$", urlsplit(made.meta.endpoint_url).netloc):
            return made
        return session.client("s3", config=config.merge(NO_CHECKSUM_TRAILERS))
    except exceptions.BotoCoreError:
        raise
    except ValueError:
        raise InputError("the S3 endpoint is not a URL such as https://HOST:PORT.") from None


def status_of(error: exceptions.ClientError) -> tuple[int, str]:
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return status, error.response.get("Error", {}).get("Code", "")


@contextmanager
def plain_errors(action: str, bucket: str, key: str) -> Iterator[None]:
    """What the user must fix is an InputError, and what may pass a ConnectionError."""
    what = f"cannot {action} s3://{bucket}/{key}"
    try:
        yield
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise InputError(
            f"{what}: no AWS credentials found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY."
        ) from None
    except CUT_SHORT:
        raise ConnectionError(f"{what}: the download was cut short.") from None
    except S3DownloadFailedError:
        raise ConnectionError(f"{what}: it changed during the download.") from None
    except OUTAGES as error:
        host = urlsplit(client().meta.endpoint_url).netloc.rpartition("@")[2]
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise InputError(
                f"{what}: the certificate of {host} is not trusted. If your site signs its own, "
                "set AWS_CA_BUNDLE to the file with its authority's certificate."
            ) from None
        if "WRONG_VERSION_NUMBER" in str(error) or "RECORD_LAYER_FAILURE" in str(error):
            raise InputError(f"{what}: {host} does not speak https.") from None
        raise ConnectionError(f"{what}: no answer from {host} ({type(error).__name__}).") from None
    except exceptions.ClientError as error:
        status, code = status_of(error)
        if code == "NoSuchBucket":
            raise InputError(f"{what}: the bucket {bucket} does not exist.") from None
        if code in CAUSES:
            raise InputError(f"{what}: {CAUSES[code]} ({code}).") from None
        if code in ("AccessDenied", "403"):
            raise InputError(f"{what}: access is denied to these AWS credentials.") from None
        if status == 404 and code not in PASSING:
            raise InputError(f"{what}: there is no such object.") from None
        may_pass = code in PASSING or status == 429 or (status >= 500 and status != 501)
        kind = ConnectionError if may_pass else InputError
        words = " ".join((error.response.get("Error", {}).get("Message") or "").split())[:200]
        answer = f"{status} {code}: {words}".rstrip(":. ")
        raise kind(f"{what}: the server answers {answer}.") from None
    except (exceptions.BotoCoreError, RuntimeError) as error:  # the latter for expired credentials
        raise InputError(f"{what}: {' '.join(str(error).split())}") from None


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
        self._upload(io.BytesIO(content))

    def read_to(self, path: Path) -> None:
        with self._doing("read"), whole_file(path) as file:
            self._download(client().get_object(**self._address), file)

    def write_from(self, path: Path) -> None:
        with path.open("rb") as file:
            self._upload(file)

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

    def _upload(self, file: IO[bytes]) -> None:
        # boto3's threads would hold up an interrupt for as long as the server hangs.
        config = TransferConfig(PART_BYTES, multipart_chunksize=PART_BYTES, use_threads=False)
        with self._doing("write"):
            client().upload_fileobj(file, **self._address, Config=config)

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
