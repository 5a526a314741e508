"""Holds the programs of examples/models against PyTorch, on the real weights. It needs pytorch-cpu and transformers."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

MANIFEST = Path(__file__).parent.parent / "examples" / "models" / "Cargo.toml"
SENTENCES = [
    "A cat sleeps.",
    "The compiler moved the multiplication out of the inner loop, and the kernel became twice as fast.",
    "Où est la gare ? 東京 is far from here!",
    "rain " * 200,
    "Which animal is resting?",
]
PROMPTS = ["The fastest way to multiply two matrices is", "Once upon a time, in a café by the sea,", "A"]


def run(program: str, *arguments: str) -> str:
    command = ["cargo", "run", "-q", "--release", "--manifest-path", str(MANIFEST), "--bin", program, "--", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def embeddings_agree() -> bool:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    batch = AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    states = AutoModel.from_pretrained(name)(**batch).last_hidden_state
    theirs = torch.nn.functional.normalize((states * batch.attention_mask[..., None]).sum(1))
    with tempfile.TemporaryDirectory() as folder:
        lines = Path(folder) / "lines.txt"
        lines.write_text("\n".join(SENTENCES[:-1]))
        search = ["search", str(lines), SENTENCES[-1], "--embeddings"]
        ours, quantized = (torch.tensor(json.loads(run(*search, *flags))).view_as(theirs) for flags in [[], ["--int8"]])
    error, cosine = (ours - theirs).abs().max().item(), torch.cosine_similarity(ours, quantized).min().item()
    print(f"MiniLM's embeddings differ by at most {error:.1e}, and in int8 keep a cosine of at least {cosine:.4f}")
    return error <= 1e-4 and cosine >= 0.98


def texts_agree() -> bool:
    name = "distilbert/distilgpt2"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
    same = 0
    for prompt in PROMPTS:
        tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=100, do_sample=False)
        theirs = tokenizer.decode(tokens[0], skip_special_tokens=True, clean_up_tokenization_spaces=False)
        same += run("generate", prompt, "--tokens", "100") == theirs + "\n"
    print(f"distilgpt2's greedy text is the same for {same} of {len(PROMPTS)} prompts")
    return same == len(PROMPTS)


if __name__ == "__main__":
    with torch.inference_mode():
        sys.exit(not all([embeddings_agree(), texts_agree()]))
