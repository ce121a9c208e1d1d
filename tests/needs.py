"""Skips a test whose tools are missing. In CI, where none may skip, that is a failure."""

import os
import shutil
import subprocess

import pytest


def skip(reason):
    (pytest.fail if os.environ.get("WORDLEARN_NO_SKIPS") else pytest.skip)(reason)


def program(name, source):
    return shutil.which(name) or skip(f"needs {name} on PATH, from {source}")


def namespaces():
    command = ["unshare", "--mount", "--pid", "--fork", "true"]
    if not shutil.which("unshare") or subprocess.run(command, capture_output=True).returncode:
        skip("needs root on Linux, for private mount and PID namespaces")
