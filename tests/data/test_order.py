import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.mixing import mixing, shuffled_labels
from convoy_workers.data.manifest import INDEX_ROW
from convoy_workers.data.order import BLOCK_BYTES, EMPTY, lanes_of_rank, order_epoch

shard_lengths = st.lists(st.integers(1, 90), min_size=1, max_size=6)


def index_of(lengths, image_bytes=100_000, class_length=None):
    index = np.zeros(sum(lengths), INDEX_ROW)
    index["shard"] = np.repeat(np.arange(len(lengths)), lengths)
    index["size"] = image_bytes
    if class_length:
        index["label"] = np.arange(len(index)) // class_length
    return index


@given(shard_lengths, st.integers(1, 40), st.integers(0, 2**63 - 1), st.integers(0, 99), st.sampled_from([None, 9]))
def test_an_epoch_holds_each_sample_once_and_reads_each_once(lengths, batch_size, seed, epoch, class_length):
    index = index_of(lengths, class_length=class_length)
    order = order_epoch(index, batch_size, seed, epoch)
    filled = order.samples != EMPTY
    assert sorted(order.samples[filled]) == list(range(len(index)))
    assert filled[:-1].all() and filled[-1].any()

    first, last = order.read_rows.T
    assert (last - first + 1).sum() == len(index)
    assert (index["shard"][first] == index["shard"][last]).all()
    reads = order.reads[filled]
    assert ((first[reads] <= order.samples[filled]) & (order.samples[filled] <= last[reads])).all()
    lanes_and_reads = set(zip(np.nonzero(filled)[1], reads, strict=True))
    assert len(lanes_and_reads) == len(order.read_rows)
    last_steps = dict(zip(reads.tolist(), np.nonzero(filled)[0].tolist(), strict=True))
    assert dict(enumerate(order.last_steps.tolist())) == last_steps


@given(st.integers(1, 300), st.integers(1, 40))
def test_ranks_share_the_lanes_exactly(batch_size, ranks):
    shares = [range(batch_size)[lanes_of_rank(batch_size, rank, ranks)] for rank in range(ranks)]
    assert [lane for share in shares for lane in share] == list(range(batch_size))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_epochs_and_seeds_differ_and_repeat():
    index = index_of([100] * 10)

    def first_rank(seed, epoch):
        return order_epoch(index, 8, seed, epoch).samples[:, :4]

    assert (first_rank(0, 0) == first_rank(0, 0)).all()
    for other in (first_rank(0, 1), first_rank(1, 0)):
        assert 0.2 < np.isin(other, first_rank(0, 0)).mean() < 0.8


def test_imagenet_in_class_order_is_mixed_nearly_as_by_a_true_shuffle():
    index = index_of([1251] * 1024 + [143], 110_000, class_length=1282)
    order = order_epoch(index, 256, 0, 0)
    ours, true = mixing(index["label"][order.samples[:-1]]), mixing(shuffled_labels(index["label"], 256))
    assert ours.in_a_batch > 0.98 * true.in_a_batch and ours.in_ten_batches > 0.8 * true.in_ten_batches
    assert ours.shared_with_the_next < true.shared_with_the_next + 0.12
    assert 110_000 * (np.diff(order.read_rows) + 1).mean() > 1_500_000
    steps_of_reads = np.unique(order.reads[:-1], return_index=True)[1] // 256
    assert np.bincount(steps_of_reads)[50:].max() < 64, "the lanes should not all fetch at once"


def test_imagenet_is_read_in_megabytes_and_takes_the_papers_370k_steps():
    order = order_epoch(index_of([1251] * 1024 + [143], 110_000), 256, 0, 73)
    assert 74 * len(order.samples) == 370_370
    read_bytes = 110_000 * (np.diff(order.read_rows) + 1)
    assert read_bytes.mean() > 1_500_000 and read_bytes.max() <= BLOCK_BYTES
