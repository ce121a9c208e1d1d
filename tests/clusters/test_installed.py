"""The package outside its checkout. The new environment borrows this one's dependencies."""

import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import replicate as api
from tests import needs

ROOT = Path(api.__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
SMALL = ["theta_lambda", "--seeds", "1", "--set", "theta=0,0.8", "--set", "lambda=0.2"]


def call(*command, **options):
    environment = {key: own for key, own in os.environ.items() if key != "PYTHONPATH"}
    environment |= {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source):
    environment = Path("new env").absolute()
    venv.create(environment, symlinks=True)
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python = environment / "bin/python"
    call(
        python,
        "-m",
        "pip",
        "install",
        "--no-build-isolation",
        "--ignore-installed",
        "--no-deps",
        source,
    )
    assert call(python, "-c", "import replicate; print(replicate.__file__)").startswith(
        str(packages)
    )
    return environment


@pytest.fixture
def folder(replicate):
    Path("my studies").mkdir()
    return Path("my studies").absolute()


def test_a_read_only_wheel_runs_the_grid_beside_the_users_own_analysis(folder):
    needs.namespaces()
    call(sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", ROOT)
    environment = install(next(Path().glob("*.whl")))
    (folder / "analysis").mkdir()
    (folder / "analysis/__init__.py").write_text("raise SystemExit('the wrong analysis')")
    read_only = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount --bind -o ro "$0" "$0" && exec "$@"',
        environment,
    ]

    call(*read_only, environment / "bin/python", "-m", "replicate.grid", *SMALL, cwd=folder)

    assert "Verdicts" in (folder / "results/theta_lambda/report.html").read_text(encoding="utf-8")
    assert len(api.load(folder / "results/theta_lambda").runs) == 2


def test_an_install_from_git_runs_the_example_under_uv(folder):
    if not (ROOT / ".git").exists():
        needs.skip("needs a git checkout")
    environment = install(f"git+{ROOT.as_uri()}")
    (folder / "analysis.py").write_text("raise SystemExit('the wrong analysis')")
    uv_run = [UV, "run", "--no-project", "--python", environment / "bin/python", "replicate"]

    call(*uv_run, "init", cwd=folder)
    call(*uv_run, "run", "adaptive_theta.toml", "--seeds", "1", cwd=folder)

    assert "An adaptive θ" in (folder / "results/adaptive_theta/report.html").read_text(
        encoding="utf-8"
    )
    assert len(api.load(folder / "results/adaptive_theta").runs) == 12
