"""Secrets reach neither the store's code, logs and errors, nor a report or an export."""

import subprocess
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import replicate as api
from tests.lab import outside, run, write
from tests.models.own.test_notebook import define
from trainables.reads.redaction import secrets_among

pytestmark = pytest.mark.usefixtures("replicate", "computed", "saved")


def holders(folder, text):
    """List the files that hold a text, also in compressed form."""

    def unpacked(path):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                return b"".join(map(archive.read, archive.namelist()))
        is_table = path.suffix == ".parquet"
        return pd.read_parquet(path).to_csv().encode() if is_table else path.read_bytes()

    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return [path.name for path in files if text.encode() in unpacked(path)]


@pytest.mark.parametrize(
    ("name", "is_secret"),
    [("HF_TOKEN", 1), ("apiKey", 1), ("self.password", 1), ("TOKENIZER", 0), ("KEYWORDS", 0)],
)
def test_a_secret_has_one_of_the_words_in_its_name(name, is_secret):
    assert len(secrets_among([(name, "x" * 12), (name, "y" * 11)])) == is_secret


def test_a_notebooks_token_is_not_stored_and_still_counts(replicate, monkeypatch):
    cell = "import os\nTOKEN = os.environ['X']\ndef train(seed): return {'n': len(set(TOKEN))}"
    for token, n in (("hunter2hunter2", 7), ("hunter2hunter3", 8)):
        monkeypatch.setenv("X", token)
        assert api.run(define(cell), quiet=True).runs.n.item() == n
    assert replicate("export", "train", "out")[0] == 0
    assert holders("results", "hunter2") == holders("out", "hunter2") == []


MODEL = """
import os, keys, private
def train(seed, data):
    secrets = [os.environ["MY_TOKEN"], keys.API_KEY, open(".env").read(), private.PASSWORD]
    print(secrets)
    open("config.txt", "w").write(secrets[0])
    open("weights.txt", "w").write(open("table.csv").read())
    if seed:
        raise ValueError(secrets)
    return {"n": len(set("".join(secrets)))}
"""


def test_an_export_withholds_what_is_private_and_says_so(replicate, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2-in-the-environment")
    monkeypatch.syspath_prepend(outside("keys.py", "API_KEY = 'hunter2-elsewhere'").parent)
    files = {
        "private.py": "PASSWORD = 'hunter2-ignored'\nNOTE = 'unpublished'",
        ".gitignore": "private.py",
        ".env": "DB_SECRET=hunter2-in-dot-env",
        "set/.env": "A=hunter2",
        "set/n": "1",
        "table.csv": "1",
    }
    write(MODEL, 'seeds = 2\ndata = "set"', **files)
    subprocess.run(["git", "init", "-q", "lab"], check=True)
    runs = run().runs
    assert holders("results", "hunter2") == ["config.txt"] * 2
    assert replicate("rerun", runs.run_id[0])[0] == 0

    monkeypatch.delenv("MY_TOKEN")
    printed = replicate("export", "mine", "out")[1]
    assert holders("out", "hunter2") == holders("out", "unpublished") == []
    assert {"table.csv", "weights.txt", "n"} <= {path.name for path in Path("out").rglob("*")}
    handed, lacking = printed.split("will lack")
    assert "my model.py, table.csv" in handed
    for name in ("keys.py, as it lies outside", "private.py, as git", "set/.env", "config.txt"):
        assert name in lacking

    replicate("export", "mine", "all", "--with-private")
    assert "private.py" in holders("all", "unpublished")
    assert holders("all", "hunter2-") == []


def test_a_result_that_holds_a_secret_fails_its_run(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    write("import os\ndef train(seed): return {'said': os.environ['MY_TOKEN']}")
    assert "holds the secret MY_TOKEN" in run().runs.error.item()
    assert holders("results", "hunter2") == []
