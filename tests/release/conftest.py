import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT

RELEASES = ["11869b5"]


class Release:
    """An earlier release, on today's dependencies."""

    def __init__(self, folder):
        self._folder = folder

    def command(self, *arguments):
        return ["env", f"PYTHONPATH={self._folder}", sys.executable, *map(str, arguments)]

    def run(self, *arguments, env=os.environ):
        done = subprocess.run(self.command(*arguments), env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    folder, commit = tmp_path_factory.mktemp("release"), request.param
    export = ["git", "-C", ROOT, "archive", "--output", folder / "source.tar.gz", "--prefix=clickstream/", commit]
    if not shutil.which("git") or subprocess.run(export, capture_output=True).returncode:
        pytest.skip(f"the release {commit} is not in this copy's git history, or git is missing")
    install = ["install", "--quiet", "--no-deps", "--no-compile", "--target", folder / "site", folder / "source.tar.gz"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    installed = Release(folder / "site")
    assert installed.run("-c", "import clickstream.common as c; print(c.__file__)").startswith(str(folder))
    return installed
