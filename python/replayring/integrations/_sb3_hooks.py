"""Wraps two methods of Stable-Baselines3's off-policy models. Models with other buffers are not affected.

A model gives a custom buffer neither its `n_steps` nor its `gamma`, and `load_replay_buffer` discards the buffer that
it has without telling it. There is no other hook for either.
"""

import functools
import warnings
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from replayring.integrations._sb3_saving import MEMORY


def install(buffer_class: type[Any]) -> None:
    algorithm: Any = OffPolicyAlgorithm
    set_up, load = algorithm._setup_model, algorithm.load_replay_buffer

    @functools.wraps(set_up)
    def set_up_with_returns(self: Any) -> None:
        kind = self.replay_buffer_class
        if not (isinstance(kind, type) and issubclass(kind, buffer_class)):
            set_up(self)
            return
        saved = None
        if not isinstance(self.replay_buffer, buffer_class):  # It is set after `save(include=["replay_buffer"])`.
            saved, self.replay_buffer = self.replay_buffer, None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`n_steps=\d+` is ignored")
            set_up(self)
        self.replay_buffer._follow_model(self.n_steps, self.gamma)
        # The buffer keeps this dictionary up to date, and `save` and `load` carry it with the model's attributes.
        self.replay_buffer._resume(vars(self).setdefault(MEMORY, {}), saved)

    @functools.wraps(load)
    def load_into_table(self: Any, path: Any, *arguments: Any, **options: Any) -> None:
        if isinstance(self.replay_buffer, buffer_class):
            self.replay_buffer.load(path)
        else:
            load(self, path, *arguments, **options)

    algorithm._setup_model, algorithm.load_replay_buffer = set_up_with_returns, load_into_table
