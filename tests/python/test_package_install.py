"""pip takes the package from a checkout, a wheel and a git URL. It uses no index, since its tools are installed."""

import shutil
import subprocess

import pytest

import harness
import workflows

OFFLINE = ["--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
USE = """
import importlib.metadata, importlib.resources, importlib.util, muster
print(importlib.metadata.version("muster"), muster.__file__)
assert importlib.resources.files(muster).joinpath("py.typed").is_file()
assert importlib.util.find_spec("snakemake_executor_plugin_muster")
print(muster.Executor().submit(lambda: 6 * 7).result())
"""


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_checkout(_folder):
    return harness.ROOT / "python"


def from_wheel(folder):
    run(workflows.PROGRAMS / "pip", "wheel", *OFFLINE, "--no-deps", "-w", folder, harness.ROOT / "python")
    (wheel,) = folder.glob("muster-*-py3-none-any.whl")
    return wheel


def from_git(folder):
    """The repository is a new one, so that it has the changes that are not yet committed."""
    shutil.copytree(harness.ROOT / "python", folder / "python", symlinks=True)
    for name in ["LICENSE", ".gitignore"]:
        shutil.copy(harness.ROOT / name, folder)
    for words in [["init"], ["add", "."], ["commit", "-m", "Add the package"]]:
        run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words, cwd=folder)
    return f"git+{folder.as_uri()}#subdirectory=python"


@pytest.mark.parametrize("source", [from_checkout, from_wheel, from_git])
def test_pip_installs_a_package_that_works(source, up, tmp_path):
    run(workflows.PROGRAMS / "pip", "install", *OFFLINE, "--prefix", tmp_path / "prefix", source(tmp_path / "source"))
    (packages,) = tmp_path.glob("prefix/lib/*/site-packages")
    environment = {**workflows.environment(up.address), "PYTHONPATH": str(packages)}
    version, file, result = run(workflows.PROGRAMS / "python", "-c", USE, env=environment).split()
    assert (file, result) == (str(packages / "muster" / "__init__.py"), "42")
    assert version == harness.muster("--version").stdout.split()[1]
