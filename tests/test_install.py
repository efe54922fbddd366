import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import ROOT, require

pytestmark = pytest.mark.slow

NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
CLICKS = "user_id,ts,url\na,2026-01-01T10:00:00Z,/\na,2026-01-01T10:01:00Z,/buy\nb,2026-01-01T10:02:00Z,/\n"


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/RECORD")}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """`build` makes an sdist, and the wheel from that alone."""
    folder = tmp_path_factory.mktemp("dist")
    shutil.copytree(ROOT, folder / "source", ignore=NOT_SOURCE)
    run(sys.executable, "-m", "build", "--outdir", folder, folder / "source")
    shutil.rmtree(folder / "source")
    return next(folder.glob("*.whl"))


def test_a_wheel_from_git_is_the_same(wheel):
    require(shutil.which("git"), "git")
    shutil.copytree(ROOT, "source", ignore=NOT_SOURCE)
    git = ["git", "-C", "source", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *step)
    url = f"git+{Path('source').absolute().as_uri()}"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", "direct", url)
    assert contents(Path("direct", wheel.name)) == contents(wheel)


def test_an_install_outside_the_checkout_runs_the_job(tmp_path, wheel):
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-deps", "--no-compile", wheel)
    # This lends it the dependencies. The checkout's own .pth file is not followed from here.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    assert run("venv/bin/python", "-c", "import clickstream.admin as a; print(a.__file__)").startswith(str(packages))

    Path("clicks.csv").write_text(CLICKS)
    report = json.loads(run("venv/bin/clickstream", "try", "clicks.csv", "--by", "page", "--json"))
    totals = report["totals"]
    assert (totals["page_views"], totals["sessions"], totals["bounces"], totals["duration_seconds"]) == (3, 2, 1, 60)
    assert [(row["value"], row["page_views"]) for row in report["breakdown"]] == [("/", 2), ("/buy", 1)]
