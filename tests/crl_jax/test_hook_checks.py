"""A slip in a plugin's hook is named before any training."""

import pytest

from crl_lab import CrlError, load_plugin, train

PLUGIN = """
import jax.numpy as jnp
from crl_jax import Method, MethodRecipe, Options

class Own(Options):
    strength: float = 1.0

METHODS = {{"mine": MethodRecipe("mine", "A slip", Own, lambda options, learner, tasks: Method({hook}))}}
"""


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ("end_task=lambda s, m, c: m.params", r"mine's end_task must return \(state, model\), .* a dict"),
        ("begin_task=lambda s, m, c: (s, m.params)", "use model.map_weights"),
        ("extra_loss=lambda s, p, c: jnp.ones(3)", r"must return a scalar, .* shape \(3,\)"),
        ("extra_loss=lambda s, p, c: c.hyper['strength']", "Mark that option as Traced"),
    ],
)
def test_a_slip_is_named_before_the_run_is_made(hook, message, tmp_path, no_plugins_left):
    (tmp_path / "own.py").write_text(PLUGIN.format(hook=hook))
    load_plugin(tmp_path / "own.py")
    with pytest.raises(CrlError, match=message):
        train("minigrid-complete", tmp_path / "run", method="mine", learner="a2c", scale="smoke")
    assert not (tmp_path / "run").exists()
