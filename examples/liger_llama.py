"""Trains a small Llama from transformers on the CPU twice, plain and patched by Liger-Kernel, and compares the losses.

    tilewright run examples/liger_llama.py

Neither library is changed. Liger's RMSNorm, RoPE, SwiGLU and fused linear cross-entropy are Triton kernels, and
`tilewright run` makes `import triton` give Tilewright.
"""

import argparse

import torch
from liger_kernel.transformers import apply_liger_kernel_to_llama
from transformers import LlamaConfig, LlamaForCausalLM

TOLERANCE = 1e-4
CONFIG = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 352,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
TEXT = b"A tile is a small array that a kernel loads, computes on and stores as a whole. " * 8


def train(steps: int) -> tuple[list[float], set[str]]:
    """The loss at each step, and the names of Liger's operations that took part."""
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(**CONFIG))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    windows, losses, operations = torch.tensor(list(TEXT)).unfold(0, 48, 1), [], set()
    for _ in range(steps):
        batch = windows[torch.randint(len(windows), (4,))]
        loss = model(input_ids=batch, labels=batch).loss
        operations |= {name.removesuffix("FunctionBackward") for name in backward_steps(loss) if "Liger" in name}
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses, operations


def backward_steps(loss: torch.Tensor) -> set[str]:
    seen, pending = set(), [loss.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return {node.name() for node in seen}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=10)
    steps = parser.parse_args().steps
    plain, _ = train(steps)
    apply_liger_kernel_to_llama()
    patched, operations = train(steps)
    print("Kernels:", ", ".join(sorted(operations)))
    print("step    plain    Liger")
    for step, (expected, actual) in enumerate(zip(plain, patched, strict=True)):
        print(f"{step:4} {expected:8.5f} {actual:8.5f}")
        if not abs(actual - expected) <= TOLERANCE:
            raise SystemExit("The losses differ.")


if __name__ == "__main__":
    main()
