# The server of compose.yaml.
listen: 0.0.0.0:7373
metrics_listen: 0.0.0.0:7374
token_file: /run/token/all
shm_socket: /run/replayring/shm
checkpoint_dir: /var/lib/replayring
checkpoint_interval: 1min
tables:
  - name: cartpole  # As in examples/cpp/common.h.
    num_envs: 32  # One for each actor.
    capacity: 10_000
    min_steps: 500
    fields:
      obs: {dtype: float32, shape: [4]}
      action: int64
      reward: float32
