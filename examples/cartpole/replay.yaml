# The demo's server: replayring serve --config replay.yaml
threads: 1  # The batches are too small to gain from more.
tables:
  - name: replay
    fields:  # As fields_for gives them for CartPole-v1.
      obs: {dtype: float32, shape: [4]}
      action: int64
      reward: float32
    num_envs: 64  # Up to 8 actors, with 8 environments each.
    capacity: 20000
    min_steps: 1000
    samplers:
      per: {type: prioritized, n_step: 5, alpha: 0.6}
    # The learner draws 8 transitions for each step, however many actors there are and however fast they run.
    limiter: {ratio: 8, unit: slices, tolerance: 10000}
