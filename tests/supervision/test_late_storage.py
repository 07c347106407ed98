import shutil
import time

import pytest

from convoy_workers.progress import NEW_SECONDS, REMOTE_POLL_SECONDS, poll_seconds
from convoy_workers.storage import locate
from tests.supervision.by_hand import resubmit_when_due, submit, work


@pytest.mark.parametrize(("has_trained", "status"), [(False, "failed"), (True, "lost")])
def test_data_that_a_node_saw_before_may_be_mounted_late(tiny_data, tmp_path, launches, has_trained, status):
    run = submit(str(data := shutil.copytree(tiny_data, tmp_path / "share")))
    if has_trained:
        work(run, is_preempted=True)
        resubmit_when_due(run)
    data.rename(tmp_path / "unmounted")
    shown = work(run)
    assert shown["status"] == status and "finds no data set" in shown["reason"]
    if has_trained:
        (tmp_path / "unmounted").rename(data)
        resubmit_when_due(run)
        assert work(run)["status"] == "finished"


def test_only_an_object_store_is_polled_less_often_with_time(tmp_path):
    new, old, bucket = time.monotonic(), time.monotonic() - NEW_SECONDS, locate("s3://bucket/runs")
    assert [poll_seconds(locate(tmp_path), old, 0.2), poll_seconds(bucket, new, 0.2)] == [0.2, 0.2]
    assert poll_seconds(bucket, old, 0.2) == REMOTE_POLL_SECONDS
