"""Refuses a Python or a system that the versions in constraints.txt do not fit."""

import platform
import sys


def numbers(version: str) -> "tuple[int, ...]":
    return tuple(int(part) for part in version.split(".")[:2] if part.isdigit())


if not (3, 11) <= sys.version_info[:2] <= (3, 14):
    sys.exit(
        "The pinned versions need Python 3.11 to 3.14, and this is "
        + platform.python_version()
        + ". Name another: make PYTHON=python3.11"
    )

library, release = platform.libc_ver()
fits_linux = sys.platform == "linux" and library == "glibc" and numbers(release) >= (2, 28)
fits_mac = platform.machine() == "arm64" and numbers(platform.mac_ver()[0]) >= (14,)
if not (fits_linux or fits_mac):
    sys.exit(
        "The pinned versions need Linux with glibc 2.28 or newer, or Apple silicon with macOS 14 "
        "or newer. This is " + platform.platform() + "."
    )
