import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support import ROOT, require

pytestmark = pytest.mark.slow

CLICKS = "user_id,ts,url\na,2026-01-01T10:00:00Z,/\na,2026-01-01T10:01:00Z,/buy\nb,2026-01-01T10:02:00Z,/\n"


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_job(tmp_path, source):
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", "source")
        (requirement,) = Path("dist").glob("*.whl")
    else:
        require(shutil.which("git"), "git")
        git = ["git", "-C", "source", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
            run(*git, *step)
        requirement = f"git+{(tmp_path / 'source').as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-deps", requirement)
    shutil.rmtree("source")
    # This lends it the dependencies. The checkout's own .pth file is not followed from here.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert run("venv/bin/python", "-c", "import clickstream.admin as a; print(a.__file__)").startswith(str(packages))

    Path("clicks.csv").write_text(CLICKS)
    report = json.loads(run("venv/bin/clickstream", "try", "clicks.csv", "--by", "page", "--json"))
    totals = report["totals"]
    assert (totals["page_views"], totals["sessions"], totals["bounces"], totals["duration_seconds"]) == (3, 2, 1, 60)
    assert [(row["value"], row["page_views"]) for row in report["breakdown"]] == [("/", 2), ("/buy", 1)]
