import os
import pty
import subprocess

import pytest

from clickstream.analytics import sql
from support import COMMAND

ENDLESS = "SELECT sum(hash(range)) FROM range(1000000000000)"


def test_progress_is_reported_and_what_it_raises_ends_the_query(offline):
    def progress(phase, done, total):
        if 0 < done < total:
            raise LookupError(phase)

    with pytest.raises(LookupError, match="Querying"):
        sql(offline, "SELECT sum(hash(range)) FROM range(2000000000)", progress=progress)


def test_a_long_query_shows_a_bar_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "CLICKSTREAM_DATA_DIR": str(tmp_path)}
    with subprocess.Popen([*COMMAND, "sql", ENDLESS], stdout=subprocess.PIPE, stderr=theirs, env=variables) as query:
        os.close(theirs)
        try:
            shown = b""
            while b"%" not in shown:
                shown += os.read(ours, 1000)
        finally:
            query.kill()
            os.close(ours)
        assert b"Querying, step 1" in shown and not query.stdout.read()
