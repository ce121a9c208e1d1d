"""From a path or URL, as a user writes it, to a `Place`."""

import os
from pathlib import Path

from replicate.storage.places import LocalPlace, Place
from trainables.errors import InputError


def place(location: str | os.PathLike[str]) -> Place:
    text = os.fspath(location)
    if text.startswith("s3://"):
        from replicate.storage.s3 import S3Place  # boto3 is slow to import

        return S3Place.from_url(text)
    if "://" in text or text.lower().startswith("s3:"):
        raise InputError(f"a location is a path or s3://BUCKET/KEY, not {text.split(':')[0]}:...")
    return LocalPlace(Path(text).expanduser())
