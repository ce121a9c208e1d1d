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

from trainables.errors import InputError

CONNECTIONS = 16
BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
OUTAGES = (exceptions.ConnectionError, exceptions.HTTPClientError)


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
        return session.client("s3", config=config)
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
    except (exceptions.IncompleteReadError, exceptions.ResponseStreamingError):
        raise ConnectionError(f"{what}: the download was cut short.") from None
    except OUTAGES as error:
        host = urlsplit(client().meta.endpoint_url).netloc.rpartition("@")[2]
        raise ConnectionError(f"{what}: no answer from {host} ({type(error).__name__}).") from None
    except exceptions.ClientError as error:
        status, code = status_of(error)
        if code == "NoSuchBucket":
            raise InputError(f"{what}: the bucket {bucket} does not exist.") from None
        if code in BAD_KEYS:
            raise InputError(f"{what}: the server rejects the AWS credentials ({code}).") from None
        if status == 403:
            raise InputError(f"{what}: access is denied to these AWS credentials.") from None
        if status == 404:
            raise InputError(f"{what}: there is no such object.") from None
        kind = ConnectionError if status >= 500 or status == 429 else InputError
        raise kind(f"{what}: the server answers {status} {code}.") from None
    except (exceptions.BotoCoreError, RuntimeError) as error:  # the latter for expired credentials
        raise InputError(f"{what}: {' '.join(str(error).split())}") from None
