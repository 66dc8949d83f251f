"""Prints the HLO of a simulation, which is saved beside this file."""

import jax
import jax.numpy as jnp


def pair_forces(x):
    apart = x[:, None] - x[None]
    squared = jnp.sum(apart * apart, -1) + 1
    return jnp.sum(apart / squared[..., None], 1)


def energy(x):
    return jnp.sum(x * x)


@jax.jit
def simulate(x):
    def step(x, _):
        x = x + 0.1 * pair_forces(x)
        return x, energy(x)

    return jax.lax.scan(step, x, None, length=10)


def warm_up():
    return simulate.lower(jnp.ones((16, 3))).compile().as_text()


print(warm_up().replace(__file__, "simulate.py"))
