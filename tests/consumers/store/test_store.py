import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from clickstream.common import ClickstreamError
from clickstream.common.errors import Unavailable
from clickstream.consumers.store import VERSION, Store, tables
from clickstream.consumers.store.groups import begin_group
from support import on_both_databases

pytestmark = on_both_databases


def test_migrations_give_the_tables_that_the_code_uses(offline):
    with Store(offline) as store, store.snapshot() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "clickstream_version"})
        assert compare_metadata(context, tables.metadata) == []
        assert store.version() == VERSION


def test_the_erasures_of_format_4_become_those_of_its_one_pipeline(offline):
    with Store(offline) as store, store.transaction() as connection:
        begin_group(connection, offline.group("metrics"), "metrics", "{}")
        connection.execute(tables.erasures.insert().values(prefix="was not there", at=7, pending="[]", copy="{}"))
        connection.exec_driver_sql("UPDATE clickstream_version SET version_num = '4'")
    with Store(offline) as store, store.snapshot() as connection:
        assert connection.execute(tables.erasures.select()).all() == [(offline.group(""), 7, "[]", "{}")]


def test_a_newer_store_is_refused(offline):
    with Store(offline) as store, store.transaction() as connection:
        connection.exec_driver_sql("UPDATE clickstream_version SET version_num = '999'")
    with pytest.raises(ClickstreamError, match="too new"):
        Store(offline)


def test_reads_in_a_snapshot_see_one_commit(offline):
    count = sa.select(sa.func.count()).select_from(tables.groups)
    with Store(offline) as store, store.snapshot() as reading:
        assert reading.scalar(count) == 0
        with store.transaction() as writing:
            writing.execute(
                tables.groups.insert().values(name="new", kind="metrics", generation=1, paused=False, held_until=0)
            )
        assert reading.scalar(count) == 0


def test_many_can_open_a_new_store_at_once(offline):
    def identity(_):
        with Store(offline) as store:
            return store.id

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(identity, range(8)))) == 1


def test_a_store_that_will_never_answer_is_no_outage(offline, database, tmp_path):
    (tmp_path / "notes.db").write_text("Not a database. " * 20)
    url, cause = f"sqlite:///{tmp_path}/notes.db", "not a database"
    if database == "postgresql":
        url, cause = re.sub(r":\w+@", ":hunter2@", offline.store.url.get_secret_value()), "authentication failed"
    with pytest.raises(ClickstreamError, match=cause) as raised:
        Store(offline.replace(store={"url": url}))
    assert not isinstance(raised.value, Unavailable)
    assert "hunter2" not in str(raised.value)
