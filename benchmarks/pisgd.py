"""Times PISGD's steps beside the same algorithm in jitted JAX, and its default run.

Run `python -m benchmarks.pisgd` from the checkout.
"""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import nacc
from benchmarks.timing import least_time

jax.config.update("jax_enable_x64", True)

EXAMPLES = Path(__file__).parents[1] / "examples"
STEPS, BATCH, SIGMA, STEP_SIZE = 4000, 8, 0.01, 0.02


def classifier_loss(x, row, label):
    first, first_bias, second, second_bias = jnp.split(x, [1024, 1040, 1200])
    hidden = jnp.clip(row @ first.reshape(64, 16) + first_bias, 0, 6)
    logits = hidden @ jnp.clip(second.reshape(16, 10), -1, 1) + second_bias
    return jax.nn.logsumexp(logits) - logits[label.astype(int)]


def network_loss(x, row, target):
    first, bias, second, (offset,) = jnp.split(x, [160, 176, 192])
    return jnp.abs(jax.nn.relu(row @ first.reshape(10, 16) + bias) @ second + offset - target)


def linear_loss(x, row, target):
    return jnp.abs(row @ x[:-1] + x[-1] - target)


@functools.partial(jax.jit, static_argnums=0)
def jax_pisgd(loss, start, rows, targets, key):
    def step(x, key):
        row_key, ball_key = jax.random.split(key)
        picks = jax.random.randint(row_key, (BATCH,), 0, len(rows))
        # As in nacc, the normals are single precision and two spare ones stand for the radius.
        normals = jax.random.normal(ball_key, (BATCH, x.size + 2), jnp.float32)
        ball = normals[:, :-2] / jnp.linalg.norm(normals, axis=1, keepdims=True)
        gradients = jax.vmap(jax.grad(loss))(x + SIGMA * ball, rows[picks], targets[picks])
        return x - STEP_SIZE * gradients.mean(axis=0), None

    return jax.lax.scan(step, start, jax.random.split(key, STEPS))[0]


def time_nacc(circuit):
    options = {"steps": STEPS, "batch": BATCH, "sigma": SIGMA, "step_size": STEP_SIZE}
    return least_time(lambda: circuit.solve(method="pisgd", **options))


def compare(name, loss, target_name):
    circuit = nacc.load(EXAMPLES / f"{name}.nac")
    arrays = [
        jnp.asarray(each) for each in (circuit.start, *map(circuit.value, ("X", target_name)))
    ]

    def time_jax(generator):
        key = jax.random.key(0, impl=generator)
        return least_time(lambda: jax_pisgd(loss, *arrays, key).block_until_ready())

    ours, result = time_nacc(circuit)
    theirs, x = min(map(time_jax, ("threefry2x32", "rbg")), key=lambda timed: timed[0])
    print(
        f"{name}: nacc {ours / STEPS * 1e6:.2f} us a step (loss {result.fun:.3f}), "
        f"JAX {theirs / STEPS * 1e6:.2f} us (loss {circuit.compile().value(np.asarray(x)):.3f}), "
        f"ratio {theirs / ours:.1f}"
    )


def row_scaling(count):
    """The cost of further steps, since laying out the rows is paid once."""
    features, w = np.random.default_rng(0).standard_normal((count, 10)), nacc.input("w", 10)
    circuit = nacc.Circuit(nacc.mean(abs(nacc.data("X", features) @ w - features[:, 0])))
    short, long = (
        least_time(functools.partial(circuit.solve, method="pisgd", steps=steps, step_size=0.01))[0]
        for steps in (1, 1_000_001)
    )
    print(f"{count:,} rows: {long - short:.2f} us a step, after {short * 1e3:.1f} ms")


def main():
    compare("digits_bounded", classifier_loss, "labels")
    compare("diabetes_net", network_loss, "y")
    compare("diabetes_linear", linear_loss, "y")
    for count in (1000, 1_000_000):
        row_scaling(count)
    classifier = nacc.load(EXAMPLES / "digits_bounded.nac")
    seconds, result = least_time(lambda: classifier.solve(method="pisgd"))
    print(f"digits_bounded with no options: loss {result.fun:.3f} in {seconds:.2f} s")


if __name__ == "__main__":
    main()
