"""The GPT-2 example, on a tiny model with random weights."""

import runpy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def test_the_same_tokens_and_logits_as_transformers():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gpt2.py"))
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=211, n_positions=80, n_embd=96, n_layer=2, n_head=3)
    weights = transformers.GPT2LMHeadModel(config).eval().requires_grad_(False)
    for parameter in weights.parameters():  # biases begin as zeros, which would hide mistakes
        parameter += 0.2 * torch.randn_like(parameter)
    ours, theirs = example["GPT2"](weights), example["Reference"](weights)
    prompt = torch.randint(211, (70,)).tolist()
    tokens, expected = (example["generate"](model, prompt, 10)[0] for model in (ours, theirs))
    assert tokens == expected
    assert len(set(tokens)) > 2
    torch.testing.assert_close(ours.logits, theirs.logits, rtol=1e-4, atol=1e-4)
    with pytest.raises(ValueError, match="1 to 69 tokens"):
        example["generate"](ours, prompt, 11)
