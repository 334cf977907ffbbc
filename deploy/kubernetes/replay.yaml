# The server of each pod. Its tokens come from the environment.
listen: 0.0.0.0:7373
metrics_listen: 0.0.0.0:7374
shm_access: none  # Clients are in other pods.
checkpoint_dir: /var/lib/replayring
checkpoint_interval: 5min
tables:
  - name: replay
    num_envs: 32  # On each shard.
    capacity: 100_000
    fields:
      obs: {dtype: float32, shape: [4]}
      action: int64
      reward: float32
