"""Estimates the NEON kernels' hot loops with llvm-mca, of LLVM 17 or later. Run it through scripts/with-other-targets.

It finds the innermost loops that multiply most and do no other arithmetic, and prints their products a cycle. Those assume that every load hits
the first-level cache. A loop that touches the stack or calls a function says so."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

TARGET = "aarch64-unknown-linux-gnu"
CORES = ["neoverse-n1", "neoverse-v2", "apple-m1"]
PRODUCTS = {"fmla": 4, "sdot": 16, "sadalp": 8}


def output(*command: str, text: str | None = None) -> str:
    return subprocess.run(command, input=text, check=True, stdout=subprocess.PIPE, text=True).stdout


def inner_loops(listing: str) -> Iterator[list[str]]:
    """Each run of instructions whose last branches back to its first, with no such run inside."""
    for function in (function for function in listing.split("\n\n") if "with_neon" in function.split("\n")[0]):
        lines = [(int(at, 16), text) for at, text in re.findall(r"^ *([0-9a-f]+):\s+([^\n<]*?) *(?:<.*|//.*)?$", function, re.M)]
        last_end = -1
        for at, text in lines:
            branch = re.match(r"(?:b\.\w+|cbn?z|tbn?z)\s.*0x([0-9a-f]+)$", text)
            if branch and (start := int(branch[1], 16)) <= at:
                if start > last_end:
                    yield [text for own, text in lines if start <= own < at]
                last_end = at


def kind(loop: list[str]) -> str:
    text = "\n".join(loop)
    if "sadalp" in text:
        return "int8 tile, smull"
    if "sdot" in text:
        return "int8 tile, sdot" if ".4b[" in text else "int8 depthwise, sdot"
    weights = "f16" if "fcvtl" in text else "int8 weights" if "scvtf" in text else "bf16" if "shll" in text else "f32"
    return f"{weights}, by lane" if re.search(r"fmla.*\.s\[[123]\]", text) else f"{weights}, other"


def main() -> None:
    output("cargo", "build", "-q", "--release", "-p", "anydnn-kernels", "--target", TARGET)
    library = Path(os.environ.get("CARGO_TARGET_DIR", "target")) / TARGET / "release" / "libanydnn_kernels.rlib"
    loops: dict[str, dict[int, list[str]]] = {}
    for loop in inner_loops(output("llvm-objdump", "-d", "--no-show-raw-insn", "--mattr=+dotprod", str(library))):
        products = sum(PRODUCTS.get(line.split()[0], 0) for line in loop)
        is_plain = products and not any(re.match(r"fcm|fmul|fadd|fsub", line) for line in loop)
        known = loops.setdefault(kind(loop), {}) if is_plain else {}
        known[products] = min(loop, known.get(products, loop), key=len)
    print(f"{'loop':24}{'products':>9}{'length':>7}{'stack':>6}{'calls':>6}", *(f"{core:>12}" for core in CORES))
    for name, known in sorted(loops.items()):
        for products, loop in sorted(known.items())[:-4:-1]:
            body = "\n".join(line for line in loop if not re.match(r"(b|bl|b\.\w+|cbn?z|tbn?z)\s", line))
            reports = (output("llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100", text=body) for core in CORES)
            rates = (100 * products / int(re.search(r"Total Cycles: +(\d+)", report)[1]) for report in reports)
            stack, calls = (sum(bool(re.search(pattern, line)) for line in loop) for pattern in [r"\[sp\b", r"^blr?\s"])
            print(f"{name:24}{products:9}{len(loop):7}{stack:6}{calls:6}", *(f"{rate:12.1f}" for rate in rates))


if __name__ == "__main__":
    main()
