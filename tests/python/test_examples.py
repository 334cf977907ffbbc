"""The C++ example actor and learner, run as a user would run them."""

import subprocess


def test_the_cpp_learner_teaches_the_cpp_actor_to_balance(server):
    with subprocess.Popen(["example_learner", server.address]) as learner:
        try:
            actor = subprocess.run(["example_actor", server.address], capture_output=True, text=True, timeout=240)
            assert learner.poll() is None
        finally:
            learner.kill()
    assert actor.returncode == 0, actor.stderr
    assert "reached a mean return of 200" in actor.stdout
    info = server.client().info("cartpole")
    assert info.appended > 4000
    assert info.sampled > 0
    assert info.writers == 0
