"""boto3's client, with one line for each way in which it fails. No message holds a credential."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import boto3
from botocore import exceptions
from botocore.config import Config
from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError

from trainables.errors import InputError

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
