"""replayring.integrations.ray. The cases are in a module of their own, so that only their process imports Ray."""

from pathlib import Path

from ray_cluster import run_with_ray


def test_on_a_cluster_of_two_nodes():
    run_with_ray(Path(__file__).with_name("ray_cases.py"))
