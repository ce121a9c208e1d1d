"""The tutorial's files and commands, as a reader would type them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

TUTORIAL = (Path(__file__).parents[1] / "docs/tutorial.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_tutorials_commands_print_what_it_shows(replicate):
    for name, content in re.findall(r"Save this as `(.*?)`:\n\n```\w+\n(.*?)```", TUTORIAL, re.S):
        Path(name).write_text(content)
    sessions = "".join(re.findall(r"```console\n(.*?)```", TUTORIAL, re.S))
    steps = [step.splitlines() for step in re.split(r"^\$ ", sessions, flags=re.M)[1:]]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    assert len(steps) > 5
    for command, *shown in steps:
        done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        for line in shown:
            assert line in done.stdout
