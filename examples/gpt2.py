"""GPT-2 with every layer a Tilewright kernel, checked and timed against transformers in the same run.

    python examples/gpt2.py --prompt "The compiler" --new-tokens 32

PyTorch and NumPy only hold the arrays. Both sides compute in float32, keep keys and values between steps, and make
logits for the last position alone.
"""

import argparse
import statistics
import time

import torch
import transformers

import tilewright as tw
import tilewright.language as tl

PANEL = 64  # a weight matrix is stored as panels of this many columns, so that a program reads one stretch of memory
PROMPT = (
    "A compiler turns a program that people can read into one that a machine can run. The first ones were written in "
    "the nineteen fifties, when most programmers believed that no machine could write code as good as theirs. To win "
    "them over, the team behind Fortran spent most of three years on the optimizer, and its output was often better "
    "than what they would have written by hand. Today the same argument is being had about the small programs at the "
    "heart of neural networks, which multiply matrices and add up long rows of numbers. Experts still tune them for "
    "each new chip, one instruction at a time, and the reason is"
)


@tw.jit
def multiply_add(a, b, total):
    """`total + a @ b`. One row is too few for `dot` in Triton, and is bound by memory anyway."""
    if a.shape[0] == 1:
        return total + tl.sum(tl.trans(a) * b, 0)[None, :]
    else:
        return tl.dot(a, b, total, input_precision="ieee")


@tw.jit
def embed(tokens, words, places, out, start, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    word = tl.load(words + tl.load(tokens + start + row) * WIDTH + columns, columns < WIDTH)
    place = tl.load(places + (start + row) * WIDTH + columns, columns < WIDTH)
    tl.store(out + row * WIDTH + columns, word + place, columns < WIDTH)


@tw.jit
def layer_norm(x, gain, bias, out, epsilon, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside, first = columns < WIDTH, tl.program_id(0) * WIDTH
    row = tl.load(x + first + columns, inside, 0.0)
    row = tl.where(inside, row - tl.sum(row) / WIDTH, 0.0)
    row *= tl.rsqrt(tl.sum(row * row) / WIDTH + epsilon)
    tl.store(out + first + columns, row * tl.load(gain + columns, inside) + tl.load(bias + columns, inside), inside)


@tw.jit
def linear(
    x, panels, bias, out, n_rows, DEPTH: tl.constexpr, WIDTH: tl.constexpr, GELU: tl.constexpr, RESIDUAL: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, STREAMS: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(1) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    steps = tl.arange(0, BK)
    left = x + rows * DEPTH + steps[None, :]
    right = panels + tl.program_id(0) * DEPTH * BN + steps[:, None] * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for first in range(0, DEPTH // STREAMS, BK):
        for stream in tl.static_range(STREAMS):
            k = first + stream * (DEPTH // STREAMS)
            total = multiply_add(tl.load(left + k, rows < n_rows, 0.0), tl.load(right + k * BN), total)
    total += tl.load(bias + columns, columns < WIDTH)
    if GELU:  # 0.5 * (1 + tanh(u)) is sigmoid(2 * u)
        total *= tl.sigmoid(1.5957691216057308 * (total + 0.044715 * total * total * total))
    inside = (rows < n_rows) & (columns < WIDTH)
    if RESIDUAL:
        total += tl.load(out + rows * WIDTH + columns, inside)
    tl.store(out + rows * WIDTH + columns, total, inside)


@tw.jit
def attention(qkv, out, start, n_rows, WIDTH: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """`qkv` has a row for every position so far. The queries are its `n_rows` last, from `start`."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    features = tl.program_id(1) * D + tl.arange(0, D)[None, :]
    query = tl.load(qkv + (start + rows) * 3 * WIDTH + features, rows < n_rows, 0.0) * D**-0.5
    peak, mass = tl.full((BM,), -float("inf"), tl.float32), tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, D), tl.float32)
    end = start + tl.minimum((tl.program_id(0) + 1) * BM, n_rows)
    for first in range(0, end, BN):
        positions = first + tl.arange(0, BN)
        queries = qkv + positions[:, None] * 3 * WIDTH + features
        keys = tl.load(queries + WIDTH, positions[:, None] < end, 0.0)
        scores = multiply_add(query, tl.trans(keys), tl.zeros((BM, BN), tl.float32))
        scores = tl.where(positions[None, :] <= start + rows, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        values = tl.load(queries + 2 * WIDTH, positions[:, None] < end, 0.0)
        total = multiply_add(weights, values, total * decay[:, None])
        peak, mass = new_peak, mass * decay + tl.sum(weights, 1)
    tl.store(out + rows * WIDTH + features, total / mass[:, None], rows < n_rows)


@tw.jit
def pick_largest(logits, token, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    tl.store(token, tl.argmax(tl.load(logits + columns, columns < WIDTH, -float("inf")), 0))


class Linear:
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor, gelu: bool = False, residual: bool = False) -> None:
        """`weight` is (inputs, outputs). With `residual`, the result is added to what the output holds."""
        depth, width = weight.shape
        padded = torch.nn.functional.pad(weight, (0, -width % PANEL))
        # A NumPy array, because NumPy asks Linux for huge pages, which are quicker to stream through.
        self.panels, self.bias = padded.reshape(depth, -1, PANEL).transpose(0, 1).numpy().copy(), bias
        self.constants = depth, width, gelu, residual
        # BK and STREAMS. One row waits for memory, and a core fetches more at once from several places.
        self.for_one_row, self.for_many = (4, 4), (min(depth & -depth, 256), 1)

    def __call__(self, x: torch.Tensor, out: torch.Tensor, n_rows: int) -> None:
        rows = min(tw.next_power_of_2(n_rows), 128)
        grid, steps = (len(self.panels), tw.cdiv(n_rows, rows)), self.for_many if n_rows > 1 else self.for_one_row
        linear[grid](x, self.panels, self.bias, out, n_rows, *self.constants, rows, PANEL, *steps)


class LayerNorm:
    def __init__(self, layer: torch.nn.LayerNorm) -> None:
        self.layer = layer.weight, layer.bias
        self.constants = layer.eps, len(layer.bias), tw.next_power_of_2(len(layer.bias))

    def __call__(self, x: torch.Tensor, out: torch.Tensor, n_rows: int) -> None:
        layer_norm[(n_rows,)](x, *self.layer, out, *self.constants)


class Block:
    def __init__(self, block: torch.nn.Module, config: transformers.GPT2Config) -> None:
        self.width, self.heads = config.n_embd, config.n_head
        self.first_norm, self.second_norm = LayerNorm(block.ln_1), LayerNorm(block.ln_2)
        self.to_qkv = Linear(block.attn.c_attn.weight, block.attn.c_attn.bias)
        self.from_heads = Linear(block.attn.c_proj.weight, block.attn.c_proj.bias, residual=True)
        self.up = Linear(block.mlp.c_fc.weight, block.mlp.c_fc.bias, gelu=True)
        self.down = Linear(block.mlp.c_proj.weight, block.mlp.c_proj.bias, residual=True)
        self.qkv = torch.empty(config.n_positions, 3 * self.width)

    def __call__(self, x: torch.Tensor, narrow: torch.Tensor, wide: torch.Tensor, start: int, n_rows: int) -> None:
        """Updates `x` in place; `narrow` and `wide` are scratch."""
        self.first_norm(x, narrow, n_rows)
        self.to_qkv(narrow, self.qkv[start], n_rows)
        rows = min(tw.next_power_of_2(n_rows), 64)
        grid = tw.cdiv(n_rows, rows), self.heads
        attention[grid](self.qkv, narrow, start, n_rows, self.width, self.width // self.heads, rows, 64)
        self.from_heads(narrow, x, n_rows)
        self.second_norm(x, narrow, n_rows)
        self.up(narrow, wide, n_rows)
        self.down(wide, x, n_rows)


class GPT2:
    """Generates one sequence at a time, with the weights of a model from transformers."""

    def __init__(self, model: transformers.GPT2LMHeadModel) -> None:
        self.config = config = model.config
        is_usual = config.activation_function == "gelu_new" and config.n_inner in (None, 4 * config.n_embd)
        if (
            not is_usual
            or not config.scale_attn_weights
            or config.scale_attn_by_inverse_layer_idx
            or config.n_embd % 16
        ):
            raise ValueError("only GPT-2's own architecture is supported, at a width that is a multiple of 16")
        body = model.requires_grad_(False).transformer
        self.words, self.places = body.wte.weight, body.wpe.weight
        self.blocks = [Block(block, config) for block in body.h]
        self.norm, self.head = LayerNorm(body.ln_f), Linear(model.lm_head.weight.T, torch.zeros(config.vocab_size))
        self.x, self.narrow, self.wide = (torch.empty(config.n_positions, n * config.n_embd) for n in (1, 1, 4))
        self.logits = torch.empty(config.vocab_size)

    def step(self, tokens: torch.Tensor, start: int, end: int) -> None:
        """Reads `tokens[start:end]`, having read those before, and writes `tokens[end]`."""
        width, vocabulary = self.config.n_embd, self.config.vocab_size
        embed[(end - start,)](tokens, self.words, self.places, self.x, start, width, tw.next_power_of_2(width))
        for block in self.blocks:
            block(self.x, self.narrow, self.wide, start, end - start)
        self.norm(self.x[end - start - 1], self.narrow, 1)
        self.head(self.narrow, self.logits, 1)
        pick_largest[(1,)](self.logits, tokens[end], vocabulary, tw.next_power_of_2(vocabulary))


class Reference:
    """The same interface on transformers, without the overhead of its `generate`."""

    def __init__(self, model: transformers.GPT2LMHeadModel) -> None:
        self.model, self.config, self.cache = model, model.config, None

    @torch.inference_mode()
    def step(self, tokens: torch.Tensor, start: int, end: int) -> None:
        past = self.cache if start else None
        result = self.model(tokens[None, start:end], cache=past, use_cache=True, logits_to_keep=1)
        self.cache, self.logits = result.cache, result.logits[0, -1]
        tokens[end] = self.logits.argmax()


def generate(model: GPT2 | Reference, prompt: list[int], count: int) -> tuple[list[int], list[float]]:
    """The greedy continuation, and the seconds that each of its tokens took."""
    if not 0 < len(prompt) <= model.config.n_positions - count:
        raise ValueError(f"a prompt has 1 to {model.config.n_positions - count} tokens, not {len(prompt)}")
    tokens, seconds = torch.tensor(prompt + [0] * count), []
    for end in range(len(prompt), len(tokens)):
        began = time.perf_counter()
        model.step(tokens, end - 1 if seconds else 0, end)
        seconds.append(time.perf_counter() - began)
    return tokens[len(prompt) :].tolist(), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--new-tokens", type=int, default=32, choices=range(2, 1024), metavar="N")
    parser.add_argument("--runs", type=int, default=5, choices=range(1, 100), metavar="N")
    options = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    weights = transformers.GPT2LMHeadModel.from_pretrained(options.model, dtype=torch.float32)
    models = GPT2(weights), Reference(weights)
    prompt = tokenizer.encode(options.prompt)

    try:
        ours, theirs = (generate(model, prompt, options.new_tokens)[0] for model in models)  # this warms both up too
    except ValueError as error:
        parser.error(str(error))
    print(f"{options.prompt}[{tokenizer.decode(ours)}]\n")
    if ours != theirs:
        raise SystemExit(f"transformers went on differently: {tokenizer.decode(theirs)}")
    print(f"The same {len(ours)} tokens as transformers.")

    runs = [[generate(model, prompt, options.new_tokens)[1] for model in models] for _ in range(options.runs)]
    for phase, steps in ((f"prefill, {len(prompt)} tokens", slice(1)), ("decoding, a token", slice(1, None))):
        our_ms, their_ms = (1e3 * statistics.median(s for run in runs for s in run[side][steps]) for side in (0, 1))
        print(f"{phase:20} Tilewright {our_ms:6.1f} ms   transformers {their_ms:6.1f} ms   {their_ms / our_ms:.2f}x")


if __name__ == "__main__":
    main()
