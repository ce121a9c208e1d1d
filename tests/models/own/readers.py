"""A model that reads files outside its folder."""

from tests.lab import outside, write

HEAD = """
import glob, importlib, multiprocessing, os, runpy, subprocess, sys
from pathlib import Path

def far(name):  # no constant names it
    return os.path.join(bytes.fromhex("{folder}").decode(), name)

def read(path):
    return int(Path(path).read_text())
"""


def write_reader(expression, study="", top=""):
    outside("").mkdir(exist_ok=True)
    head = HEAD.format(folder=bytes(outside("")).hex())
    write(f"{head}\n{top}\ndef train(seed, **others):\n    return {{'x': {expression}}}", study)
