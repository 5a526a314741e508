"""PyTorch's side of `run`. It takes the arguments and commands of main.rs, and writes the weights."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from safetensors.torch import save_file
from torch import nn
from torchvision.models.convnext import CNBlock

TURN = 0.25


def memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def dcgan_generator() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in [(100, 512), (512, 256), (256, 128), (128, 64), (64, 3)]:
        stride = 1 if inputs == 100 else 2
        layers.append(nn.ConvTranspose2d(inputs, outputs, 4, stride, stride - 1, bias=False))
        layers += [nn.Tanh()] if outputs == 3 else [nn.BatchNorm2d(outputs), nn.ReLU(True)]
    return nn.Sequential(*layers)


NETWORKS = {
    "mobilenet_v2": lambda: torchvision.models.mobilenet_v2(dropout=0.0),
    "resnet18": torchvision.models.resnet18,
    "convnext_stage": lambda: nn.Sequential(*(CNBlock(96, 0.1, 0.0) for _ in range(3))),
    "dcgan_generator": dcgan_generator,
    "efficientnet_b0": lambda: torchvision.models.efficientnet_b0(dropout=0.0, stochastic_depth_prob=0.0),
    "mobilenet_v3_large": lambda: torchvision.models.mobilenet_v3_large(dropout=0.0, norm_layer=nn.BatchNorm2d),
    "regnet_y_400mf": torchvision.models.regnet_y_400mf,
    "shufflenet_v2_x1_0": torchvision.models.shufflenet_v2_x1_0,
    "headline": lambda: nn.Sequential(nn.Conv2d(960, 960, 3, padding=1, groups=960)),
}


def make_input(n: int, c: int, h: int, w: int) -> torch.Tensor:
    period = (torch.arange(1009) * 7919 % 1009).float() / 504 - 1
    count = n * c * h * w
    return period.repeat(math.ceil(count / 1009))[:count].view(n, h, w, c).permute(0, 3, 1, 2)


def calibrate(model: nn.Module, x: torch.Tensor) -> None:
    """Sets running statistics that suit the weights, so that inference does not fade to zero."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(x)
    model.eval()


def loss_of(network: str, output: torch.Tensor) -> torch.Tensor:
    if network == "headline":
        return output.mean()
    if output.dim() == 2:
        return nn.functional.cross_entropy(output, torch.arange(len(output)))
    return output.square().mean()


def serve(step: Callable[[], object], at_start: int) -> None:
    """Answers the commands of compare.py."""
    for line in sys.stdin:
        if line.strip() == "memory":
            print(memory("VmHWM:") - at_start, flush=True)
            continue
        times: list[float] = []
        while len(times) < 2 or sum(times) < TURN:
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        print(statistics.median_low(times), flush=True)


def main() -> None:
    network, task, _, dims, weights = sys.argv[1:]
    at_start = memory("VmRSS:")
    torch.manual_seed(0)
    model = NETWORKS[network]().to(memory_format=torch.channels_last)
    n, *rest = map(int, dims.split("x"))
    x = make_input(n, *rest).requires_grad_(network == "headline")
    if task == "infer":
        calibrate(model, make_input(max(n, 2), *rest))
    save_file({name: value.contiguous() for name, value in model.state_dict().items()}, weights)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

    def step() -> torch.Tensor:
        if task == "infer":
            with torch.inference_mode():
                return model(x)
        optimizer.zero_grad()
        x.grad = None
        loss = loss_of(network, model(x))
        loss.backward()
        optimizer.step()
        return loss

    first = step()
    print((first if task == "train" else loss_of(network, first)).item(), flush=True)
    serve(step, at_start)


if __name__ == "__main__":
    main()
