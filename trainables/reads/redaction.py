"""Finds secrets, and replaces each by a placeholder of its length.

A secret is the value, of 12 characters or more, of a variable with the word KEY, TOKEN, SECRET or
PASSWORD in its name. The placeholder has the secret's hash, so its owner can put it back. The
same length keeps a pickle readable.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from trainables.own.code import Code
from trainables.reads.fingerprints import hash_secret

MIN_CHARACTERS = 12
WORDS = {"key", "token", "secret", "password"}
PLACEHOLDER = re.compile(rb"\[[0-9a-f]{8}\*{2,}\]")
# NAME=value or NAME: value, as in .env files, shell and R scripts, YAML and TOML.
ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export )?([\w.-]+)[ \t]*(?:=|:|<-)[ \t]*["']?([^\s"'$]+)["']?[ \t\r]*$""", re.M
)
PRIVATE_FILES = (
    ".env",
    ".env.*",
    "*.env",
    ".Renviron",
    ".netrc",
    "*.pem",
    "id_rsa*",
    "id_ed25519*",
    "credentials",
    "credentials.*",
    "secrets.*",
)
MAX_SCANNED_BYTES = 2**20


def is_private_file(path: str) -> bool:
    return any(PurePath(path).match(pattern) for pattern in PRIVATE_FILES)


def secrets_among(variables: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    """Pick the secrets from pairs of a name and a value. Return their names, by their values."""
    return {
        value: name
        for name, value in variables
        if isinstance(value, str) and isinstance(name, str) and len(value) >= MIN_CHARACTERS
        if WORDS & {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    }


def secrets_in_file(name: str, content: bytes) -> dict[str, str]:
    if len(content) > MAX_SCANNED_BYTES or b"\0" in content:
        return {}
    if name.endswith(".py"):
        return secrets_among(_assignments(content))
    return secrets_among(ASSIGNMENT.findall(content.decode(errors="replace")))


def _assignments(source: bytes) -> Iterator[tuple[str, Any]]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(
                node.value, ast.Constant
            ):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                yield from ((ast.unparse(target), node.value.value) for target in targets)


class Redactor:
    """Knows the secrets of an environment, and those of the files that it is shown."""

    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self._names: dict[bytes, str] = {}  # by the secret
        self._read: set[str] = set()
        self.add(secrets_among(environment.items()))

    def add(self, secrets: Mapping[str, str]) -> None:
        self._names |= {os.fsencode(value): name for value, name in secrets.items()}

    def learn(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            self.add(secrets_in_file(name, content))

    def learn_from_code(self, code: Code) -> None:
        self.add(code.secrets)
        self.learn(code.files)

    def learn_from_disk(self, paths: Iterable[str]) -> None:
        for path in set(paths) - self._read:
            self._read.add(path)
            with suppress(OSError):
                if Path(path).is_file() and Path(path).stat().st_size <= MAX_SCANNED_BYTES:
                    self.learn({path: Path(path).read_bytes()})

    def names_in(self, content: bytes) -> list[str]:
        return sorted(name for secret, name in self._names.items() if secret in content)

    def is_in_file(self, path: Path) -> bool:
        overlap, last = max(map(len, self._names), default=0), b""
        with path.open("rb") as file:
            while overlap and (piece := file.read(2**24)):
                if self.names_in(last := last[-overlap:] + piece):
                    return True
        return False

    def redact(self, content: bytes) -> bytes:
        for secret in sorted(self._names, key=len, reverse=True):
            if secret in content:
                content = content.replace(secret, _placeholder(secret))
        return content

    def redact_text(self, text: str) -> str:
        return self.redact(text.encode(errors="replace")).decode()

    def restore(self, content: bytes) -> bytes:
        """Put back the secrets that are known here. The other placeholders stay."""
        lengths = {len(found) for found in PLACEHOLDER.findall(content)}
        for secret in self._names:
            if len(secret) in lengths:
                content = content.replace(_placeholder(secret), secret)
        return content


def _placeholder(secret: bytes) -> bytes:
    return (
        f"[{hash_secret('placeholder', os.fsdecode(secret))}".ljust(len(secret) - 1, "*").encode()
        + b"]"
    )
