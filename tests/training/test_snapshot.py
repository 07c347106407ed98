from convoy_workers.training.checkpoints import MOMENTUM_FILE, TRAINED_FILE, WEIGHTS_FILE
from convoy_workers.training.loop import Trainer
from convoy_workers.world import World
from tests.helpers import run_in, tiny_config


def test_a_checkpoints_memory_is_taken_before_the_first_step_and_used_again(tiny_data, tmp_path):
    config = tiny_config(tiny_data, {"schedule.max_steps": 2, "checkpoint.every_steps": 1, "optim.average_epochs": 1})
    trainer = Trainer(config, run_in(tmp_path).attempt(1), World())
    snapshot = trainer.recorder._snapshot

    def addresses():
        return {file: snapshot.tensors(file)["fc8.bias"].data_ptr() for file in snapshot.names}

    before = addresses()
    trainer.run()
    assert before == addresses() and before.keys() == {WEIGHTS_FILE, MOMENTUM_FILE, TRAINED_FILE}
