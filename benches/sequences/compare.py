"""Times attention, recurrent layers and whole transformers beside PyTorch, and MiniLM beside ONNX Runtime too.
The pretrained models come from the Hugging Face hub."""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

# PyTorch must load its libraries first.
import torch
import onnxruntime
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from torch import nn
from turns import Benchmark, values

VOCABULARY = 4000
MINILM, DISTILGPT2 = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"

type Step = Callable[[], torch.Tensor]


class Case(NamedTuple):
    kind: str
    task: str
    # Attention: batch, heads, queries, keys, depth. Recurrent layers: steps, batch, inputs, units.
    # The transformer: batch, length, features, layers. MiniLM: batch, length. GPT-2: given and added tokens.
    dims: list[int]

    def __str__(self) -> str:
        return f"{self.kind} {self.task} {'x'.join(map(str, self.dims))}"


def cases() -> Iterator[Case]:
    for task in ["infer", "train"]:
        for kind in ["attention", "causal"]:
            for batch, heads, length in [(8, 12, 64), (4, 12, 197), (2, 8, 512), (1, 8, 1024), (1, 2, 4096)]:
                yield from (Case(kind, task, [batch, heads, length, length, depth]) for depth in [32, 64, 128])
        for kind in ["lstm", "gru"]:
            for batch in [1, 32]:
                for inputs, units in [(32, 64), (128, 128), (300, 256), (512, 512), (256, 1024)]:
                    yield Case(kind, task, [50, batch, inputs, units])
    yield from (Case("attention", "decode", [batch, 12, 1, keys, 64]) for batch, keys in [(1, 128), (1, 4096), (8, 1024)])
    yield from (Case("minilm", task, dims) for task in ["infer", "int8"] for dims in [[8, 128], [1, 16]])
    yield from (Case("transformer", "train", dims) for dims in [[8, 128, 256, 4], [32, 32, 128, 2]])
    yield Case("distilgpt2", "infer", [16, 32])


def tokens(dims: list[int]) -> torch.Tensor:
    """The same as in `main.rs`."""
    return (torch.arange(torch.Size(dims).numel()) * 7919 % VOCABULARY).reshape(dims)


def attention(case: Case) -> Step:
    batch, heads, queries, keys, depth = case.dims
    seed, *inputs = (values([batch, rows, heads, depth]).transpose(1, 2) for rows in [queries, queries, keys, keys])
    inputs = [tensor.requires_grad_(case.task == "train") for tensor in inputs]

    def step() -> torch.Tensor:
        result = F.scaled_dot_product_attention(*inputs, is_causal=case.kind == "causal")
        if case.task == "train":
            torch.autograd.grad(result, inputs, seed)
        return result

    return step


def recurrent(case: Case, folder: Path) -> list[Step]:
    """With oneDNN's kernels, and with PyTorch's own."""
    layer, x = getattr(nn, case.kind.upper())(*case.dims[2:]), values(case.dims[:3])
    save_file(layer.state_dict(), folder / "model.safetensors")

    def step(uses_onednn: bool) -> torch.Tensor:
        torch.backends.mkldnn.enabled = uses_onednn
        with torch.inference_mode(case.task == "infer"):
            result = layer(x)[0]
        if case.task == "train":
            layer.zero_grad()
            result.sum().backward()
        return result

    return [lambda: step(False), lambda: step(True)]


def transformer(case: Case, folder: Path) -> Step:
    batch, length, features, layers = case.dims
    options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
    blocks = nn.ModuleList(nn.TransformerEncoderLayer(features, features // 64, 4 * features, **options) for _ in range(layers))
    model = nn.ModuleDict({"words": nn.Embedding(VOCABULARY, features), "blocks": blocks, "head": nn.Linear(features, VOCABULARY)})
    save_file(model.state_dict(), folder / "model.safetensors")
    optimizer, text = torch.optim.AdamW(model.parameters(), 1e-5, fused=True), tokens([batch, length + 1])
    mask = nn.Transformer.generate_square_subsequent_mask(length)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        x = model.words(text[:, :-1])
        for block in blocks:
            x = block(x, mask, is_causal=True)
        loss = F.cross_entropy(model.head(x).flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        return loss

    return step


def minilm(case: Case) -> Step:
    from transformers import AutoModel

    model, text = AutoModel.from_pretrained(MINILM, add_pooling_layer=False), tokens(case.dims)
    return torch.inference_mode()(lambda: model(text).last_hidden_state)


def minilm_in_onnx_runtime(case: Case, folder: Path, threads: int) -> list[Step]:
    """As it is published, and with the fusions of ONNX Runtime's optimizer for transformers. For int8, each is then quantized."""
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    published, fused = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), str(folder / "fused.onnx")
    optimize_model(published, "bert", 12, 384).save_model_to_file(fused)
    paths = [published, fused]
    for index, path in enumerate(paths if case.task == "int8" else []):
        paths[index] = str(folder / f"int8-{index}.onnx")
        quantize_dynamic(path, paths[index], per_channel=True, extra_options={"DefaultTensorType": TensorProto.FLOAT})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads spin within a run, but not through the others' turns.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    text = tokens(case.dims).numpy()
    inputs = {"input_ids": text, "attention_mask": text * 0 + 1, "token_type_ids": text * 0}
    sessions = [onnxruntime.InferenceSession(path, options) for path in paths]
    return [lambda session=session: torch.from_numpy(session.run(None, inputs)[0]) for session in sessions]


def distilgpt2(case: Case) -> Step:
    from transformers import AutoModelForCausalLM

    model, (given, added) = AutoModelForCausalLM.from_pretrained(DISTILGPT2), case.dims

    @torch.inference_mode()
    def step() -> torch.Tensor:
        text, cache = tokens([1, given]), None
        for _ in range(added):
            output = model(text, past_key_values=cache, use_cache=True, logits_to_keep=1)
            text, cache = output.logits.argmax(-1), output.past_key_values
        return output.logits

    return step


def downloaded(model: str) -> Path:
    hf_hub_download(model, "config.json")
    return Path(hf_hub_download(model, "model.safetensors")).parent


def set_up(case: Case, folder: Path, threads: int) -> tuple[Path, dict[str, list[Step]]]:
    """The folder of the weights, and each peer's ways to take a step."""
    torch.manual_seed(0)
    match case.kind:
        case "lstm" | "gru":
            return folder, {"PyTorch": recurrent(case, folder)}
        case "transformer":
            return folder, {"PyTorch": [transformer(case, folder)]}
        case "minilm":
            onnx = minilm_in_onnx_runtime(case, folder, threads)
            pytorch = {"PyTorch": [minilm(case)]} if case.task == "infer" else {}
            return downloaded(MINILM), pytorch | {"ONNX Runtime": onnx}
        case "distilgpt2":
            return downloaded(DISTILGPT2), {"PyTorch": [distilgpt2(case)]}
        case _:
            return folder, {"PyTorch": [attention(case)]}


def main() -> None:
    benchmark, families = Benchmark("benches/sequences/run", __doc__), defaultdict(list)
    for case in benchmark.chosen(cases()):
        with tempfile.TemporaryDirectory() as folder:
            weights, peers = set_up(case, Path(folder), benchmark.threads)
            results = (step() for steps in peers.values() for step in steps)
            benchmark.begin(f"{case} {weights}", *results, tolerance=5e-2 if case.task == "int8" else 1e-3)
        if case.task == "int8":
            floats = Benchmark("benches/sequences/run", __doc__)
            floats.begin(f"{case._replace(task='infer')} {weights}")
            print(f"{benchmark.race_own(9, floats):7.2f} {'':11}  {case}, against our f32", flush=True)
        for peer, steps in peers.items():
            ratio, seconds = benchmark.race(3, *steps)
            print(f"{ratio:7.2f} {seconds * 1e3:8.3f} ms  {case}, against {peer}", flush=True)
            family = {"causal": "attention", "lstm": "recurrent", "gru": "recurrent"}.get(case.kind, case.kind)
            family = {"decode": "decoding", "int8": f"{family} in int8"}.get(case.task, family)
            families[f"{family} against {peer}"].append(ratio)
    for family, ratios in families.items():
        print(f"{family}, {len(ratios)} cases: median {statistics.median(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
