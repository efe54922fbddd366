import threading

import pytest
import sqlalchemy as sa

from clickstream.common import ClickstreamError
from clickstream.consumers.store import Store, tables
from clickstream.consumers.store.scrub import scrub
from support.stored import file_bytes


def test_it_waits_for_a_reader_and_leaves_no_deleted_byte(offline):
    rows = [{"generation": 1, "user_key": f"m4rk{n}", "partition": 0, "data": "m4rk" * 20 * n} for n in range(200)]
    with Store(offline) as store:
        with store.transaction() as connection:
            connection.exec_driver_sql("PRAGMA secure_delete = OFF")
            connection.execute(tables.user_state.insert(), rows)
        with store.snapshot() as reader:
            reader.scalar(sa.select(tables.user_state.c.data))
            with store.transaction() as connection:
                connection.exec_driver_sql("PRAGMA secure_delete = OFF")
                connection.execute(tables.user_state.delete())
            (stop := threading.Event()).set()
            with pytest.raises(ClickstreamError, match="may hold deleted bytes"):
                scrub(store, stop)
            assert b"m4rk" in file_bytes(offline)
        scrub(store, threading.Event())
        assert b"m4rk" not in file_bytes(offline)
