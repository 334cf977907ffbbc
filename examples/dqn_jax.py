"""Double DQN on CartPole in JAX: a Recorder fills the table, and a jitted update takes prioritized transitions."""

from contextlib import closing
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from harness import Score, Scored, main
from jax import Array

import replayring as rr
from replayring.integrations.gymnasium import Recorder, fields_for

ENVS = 8  # They take one step each for every update.
WARM_UP_STEPS = 1000
EXPLORATION_STEPS = 10_000  # Over which the share of random actions falls from 1 to its floor.
EXPLORATION_FLOOR = 0.02
BATCH_SIZE = 128
N_STEP = 3
GAMMA = 0.99
SIZES = (4, 64, 64, 2)
LEARNING_RATE = 2e-3
TAU = 0.02  # How far the target network moves with each update.
PRIORITY_FLOOR = 1e-3

Layers: TypeAlias = list[tuple[Array, Array]]


class State(NamedTuple):
    online: Layers
    target: Layers
    mean: Layers  # Adam's moments of the gradient.
    square: Layers
    updates: Array


def initial_state(seed: int) -> State:
    keys = jax.random.split(jax.random.key(seed), len(SIZES) - 1)
    layers = [
        (jax.random.normal(key, shape) * shape[0] ** -0.5, jnp.zeros(shape[1]))
        for key, shape in zip(keys, pairwise(SIZES), strict=True)
    ]
    zeros = jax.tree.map(jnp.zeros_like, layers)
    return State(layers, layers, zeros, zeros, jnp.zeros(()))


def q_values(layers: Layers, x: Array) -> Array:
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


@jax.jit
def best_actions(layers: Layers, obs: Array) -> Array:
    return q_values(layers, obs).argmax(axis=1)


@jax.jit
def update(state: State, t: rr.Transitions) -> tuple[State, Array]:
    """One step of Adam. Also returns the transitions' new priorities."""
    rows, next_obs = jnp.arange(BATCH_SIZE), t.next["obs"]
    target = t["reward"] + t.discount * q_values(state.target, next_obs)[rows, best_actions(state.online, next_obs)]

    def loss(layers: Layers) -> tuple[Array, Array]:
        error = q_values(layers, t["obs"])[rows, t["action"]] - target
        return jnp.mean(t.weights(beta=0.4) * error**2), error

    gradient, error = jax.grad(loss, has_aux=True)(state.online)
    updates = state.updates + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state.mean, gradient)
    square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g**2, state.square, gradient)
    rate = LEARNING_RATE * jnp.sqrt(1 - 0.999**updates) / (1 - 0.9**updates)
    online = jax.tree.map(lambda p, m, s: p - rate * m / (jnp.sqrt(s) + 1e-8), state.online, mean, square)
    moved = jax.tree.map(lambda old, new: old + TAU * (new - old), state.target, online)
    return State(online, moved, mean, square, updates), jnp.abs(error) + PRIORITY_FLOOR


def train(client: rr.Client, seed: int, score: Score) -> None:
    random = np.random.default_rng(seed)
    state = initial_state(seed)
    poles = Scored(gym.make_vec("CartPole-v1", num_envs=ENVS), score)
    samplers = {"per": rr.Prioritized(n_step=N_STEP)}
    client.create_table(rr.Table("replay", fields_for(poles), num_envs=ENVS, capacity=10_000, samplers=samplers))
    with client.writer("replay", envs=ENVS) as writer, closing(Recorder(poles, writer)) as env:
        obs, _ = env.reset(seed=seed)
        while not score.finished:
            explore = random.random(ENVS) < max(1 - score.steps / EXPLORATION_STEPS, EXPLORATION_FLOOR)
            obs, *_ = env.step(np.where(explore, random.integers(2, size=ENVS), best_actions(state.online, obs)))
            if score.steps >= WARM_UP_STEPS:
                t = client.sample_transitions(
                    "replay", batch_size=BATCH_SIZE, sampler="per", gamma=GAMMA, seed=seed + score.steps
                )
                state, priorities = update(state, t)
                client.update_priorities("replay", t.ids, priorities)


if __name__ == "__main__":
    main(train, __doc__, target=200, max_steps=150_000)
