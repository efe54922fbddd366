from collections import Counter

import pytest

from . import schedule
from .faults import FAULTS
from .run import run
from .system import STORES

SHORT = (
    "kill-broker+restart-database+kill-collector+damage-records+kill-build,"
    "stop-metrics+stop-archive+kill-handler+new-topic+fill-spool,"
    "replay+cut-kafka+kill-relay+stop-bridge"
)


def usual_run(seed):
    rounds, required = schedule.seeded(seed, store := schedule.store_for(seed), schedule.USUAL_RUN)
    return {(store, step.fault) for steps in rounds[:required] for step in steps}


def test_any_seven_seeds_in_a_row_have_every_fault_on_each_store_that_it_suits():
    every = {(store, name) for store in STORES for name, fault in FAULTS.items() if fault.store in (None, store)}
    for first in range(20):
        assert set().union(*map(usual_run, range(first, first + 7))) == every


def test_a_schedule_follows_its_seed_and_never_loses_the_tail_after_a_replay():
    for seed in range(40):
        rounds, _ = schedule.seeded(seed, "sqlite", 100)
        assert rounds == schedule.seeded(seed, "sqlite", 100)[0] != schedule.seeded(seed + 1, "sqlite", 100)[0]
        rebuilds = [step.fault for steps in rounds for step in steps if step.fault in ("lose-tail", "replay")]
        assert rebuilds == ["lose-tail", "replay"]


@pytest.mark.timeout(1500)  # Each wait has a limit of its own, which names what is stuck.
@pytest.mark.slow
def test_a_short_schedule_breaks_no_guarantee(tmp_path):
    result = run(tmp_path, 1, "postgresql", *schedule.named(1, "postgresql", SHORT))
    assert result.anomalies == {}, f"The logs and the history are in {tmp_path}"
    assert len(result.recoveries) == 3
    assert Counter(send["outcome"] for send in result.history).keys() >= {"acknowledged", "failed"}
