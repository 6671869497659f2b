"""Checks flash-linear-attention's kernels against a plain recurrence, forward and backward.

tilewright run tests/ecosystem/linear_attention.py [--length 300 --features 64] [operation ...]
"""

import argparse
import time

import torch
import torch.nn.functional as F
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from fla.ops.gla import chunk_gla, fused_recurrent_gla

OPERATIONS = {
    "chunk_gla": chunk_gla,
    "recurrent_gla": fused_recurrent_gla,
    "chunk_delta": chunk_gated_delta_rule,
    "recurrent_delta": fused_recurrent_gated_delta_rule,
}
FORWARD_ONLY = {"recurrent_delta"}  # the library has no backward pass for it


def recurrence(q, k, v, gate, state, beta=None):
    """Inputs are (batch, time, head, feature). With `beta`, it is the delta rule, whose gate is one number a head."""
    outputs = []
    for t in range(q.shape[1]):
        state = state * gate[:, t].exp().reshape(*state.shape[:2], -1, 1)
        value = v[:, t]
        if beta is not None:
            value = beta[:, t, :, None] * (value - torch.einsum("bhk,bhkv->bhv", k[:, t], state))
        state = state + k[:, t, :, :, None] * value[:, :, None, :]
        outputs.append(torch.einsum("bhk,bhkv->bhv", q[:, t], state) * q.shape[-1] ** -0.5)
    return torch.stack(outputs, 1), state


def make_inputs(shape, dtype, is_delta):
    batch, _, heads, features = shape
    inputs = {
        "q": torch.randn(shape).to(dtype),
        "k": F.normalize(torch.randn(shape), dim=-1).to(dtype),
        "v": torch.randn(shape).to(dtype),
        "gate": F.logsigmoid(torch.randn(shape[:3] if is_delta else shape) + 2),
        "state": torch.randn(batch, heads, features, features),
    }
    return inputs | ({"beta": torch.rand(shape[:3]).to(dtype)} if is_delta else {})


def evaluate(function, inputs, differentiate):
    inputs = {name: x.detach().clone().requires_grad_(differentiate) for name, x in inputs.items()}
    results = function(**inputs)
    if differentiate:
        generator = torch.Generator().manual_seed(1)
        sum((x * torch.randn(x.shape, generator=generator)).sum() for x in results).backward()
    gradients = {f"gradient of {name}": x.grad for name, x in inputs.items() if differentiate}
    return {"output": results[0].detach(), "final state": results[1].detach(), **gradients}


def worst_error(name, shape, dtype):
    """The largest relative error, in the Euclidean norm, of any result or gradient."""

    def library(q, k, v, gate, state, **beta):
        return OPERATIONS[name](q, k, v, gate, **beta, initial_state=state, output_final_state=True)

    inputs, differentiate = make_inputs(shape, dtype, name.endswith("delta")), name not in FORWARD_ONLY
    actual = evaluate(library, inputs, differentiate)
    expected = evaluate(recurrence, {key: x.double() for key, x in inputs.items()}, differentiate)
    errors = {key: ((actual[key] - x).norm() / x.norm()).nan_to_num(torch.inf).item() for key, x in expected.items()}
    return max(errors.items(), key=lambda item: item[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", default=list(OPERATIONS))
    for name, default in {"batch": 2, "length": 300, "heads": 2, "features": 64}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--tolerance", type=float, default=1e-5)
    options = parser.parse_args()
    shape = options.batch, options.length, options.heads, options.features
    torch.manual_seed(0)
    for name in options.operations:
        start = time.perf_counter()
        where, error = worst_error(name, shape, getattr(torch, options.dtype))
        print(f"{name}: relative error {error:.1e} ({where}), {time.perf_counter() - start:.1f} s", flush=True)
        assert error <= options.tolerance


if __name__ == "__main__":
    main()
