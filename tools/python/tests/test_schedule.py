"""Schedules in one process. on_ranks.py runs them."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support import NEEDS_BUFFERING, ROOT

import goalc


def test_check_takes_every_kind_of_parameter() -> None:
    report = goalc.Schedule.load("allreduce/ring", 5, n=np.int64(100), T=np.float32, op="max").check()
    assert (report["ranks"], report["messages"], report["bytes"]) == (5, 2 * 4 * 5, 2 * 4 * 100 * 4)
    text = "param c = [1, 1]\nin a: u8[sum(c[0..2])]\nout b: u8[len(c) * 4]\nrank 0 { copy a to b }"
    assert goalc.Schedule(text, 1, c=np.array([3, 5])).check()["operations"] == 1
    assert "allreduce/ring" in goalc.Schedule.library()


def test_optimising_is_predicted_to_pay_and_is_still_proved(tmp_path: Path) -> None:
    chain = goalc.Schedule.load(ROOT / "examples/schedules/chain_bcast.goal", ranks=6)
    faster = chain.optimize()
    assert faster.report is not None and faster.report["predicted_after"] == faster.simulate()["finish"]
    assert faster.simulate()["finish"] < chain.simulate()["finish"] / 2
    assert goalc.Schedule(str(faster)).check()["implements"] == chain.check()["implements"] is not None
    assert chain.optimize(["merge"]).check() == chain.check()
    (tmp_path / "slow.toml").write_text("version = 1\n[network]\ngap_per_byte = 100.0\n")
    slow = goalc.Schedule.load("bcast/chain", 2, machine=tmp_path / "slow.toml", n=1000)
    assert slow.simulate()["finish"] > 100 * 7000


def test_the_checkers_warnings_are_pythons() -> None:
    schedule = goalc.Schedule(NEEDS_BUFFERING, 2)
    for call in (schedule.check, schedule.optimize):
        with pytest.warns(RuntimeWarning, match="sends without data are buffered") as caught:
            call()
        assert [warning.filename for warning in caught] == [__file__]


def test_pictures() -> None:
    ring = goalc.Schedule.load("allreduce/ring", 3)
    assert ElementTree.fromstring(ring.draw()).tag.endswith("svg") and ring.draw("dot").startswith("digraph")
    assert ring._repr_svg_() == ring.draw() and hasattr(ring.draw(), "_repr_svg_")
    assert goalc.Schedule.load("allreduce/ring")._repr_svg_() is None


def test_errors_are_the_commands() -> None:
    with pytest.raises(ValueError, match=r"(?s)deadlock.*deadlock.goal:\d+"):
        goalc.Schedule.load(ROOT / "tests/schedules/rejected/deadlock.goal").check()
    with pytest.raises(ValueError, match="`m`"):
        goalc.Schedule.load("allreduce/ring", 3, m=1).check()
    with pytest.raises(OSError, match="allreduce/rung"):
        goalc.Schedule.load("allreduce/rung")
