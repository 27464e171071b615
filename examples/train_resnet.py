"""Train a small residual network on the paper's shards, and score it in the same table as HDCN.

Usage:
    make data
    python examples/train_resnet.py work/data/paper
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler

import hdcn

BATCH_SIZE = 16
LEARNING_RATE = 2e-3
CHARBONNIER_XI = 1e-3


class ResNet(nn.Module):
    """Residual blocks with PReLU. Input and output are batch x 1 x height x width, in [0, 1]."""

    input_format = "bicubic_y"  # makes `hdcn.bench` pass the bicubic-upscaled Y channel, as stored in the shards

    def __init__(self, block_count: int = 3, width: int = 16) -> None:
        super().__init__()
        self.head = nn.Conv2d(1, width, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.PReLU(width), nn.Conv2d(width, width, 3, padding=1))
            for _ in range(block_count)
        )
        self.tail = nn.Conv2d(width, 1, 3, padding=1, bias=False)
        nn.init.zeros_(self.tail.weight)  # the untrained network then equals bicubic

    def forward(self, bicubic_input: Tensor) -> Tensor:
        """Return `bicubic_input` plus the predicted residual."""
        features = self.head(bicubic_input - 0.5)
        for block in self.blocks:
            features = features + block(features)
        return bicubic_input + self.tail(features)


def train_model(model: nn.Module, shard_directory: Path, iteration_count: int) -> None:
    """Train `model` in place with Adam and the Charbonnier loss, on a GPU if there is one."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device)
    dataset = hdcn.PatchDataset(shard_directory)
    sampler = RandomSampler(dataset, num_samples=iteration_count * BATCH_SIZE)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, iteration_count)
    for iteration, (bicubic_input, label) in enumerate(DataLoader(dataset, BATCH_SIZE, sampler=sampler), 1):
        error = model(bicubic_input.to(device)) - label.to(device)
        loss = (error**2 + CHARBONNIER_XI**2).sqrt().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        if iteration % 100 == 0:
            print(f"iteration {iteration}: loss {loss.item():.5f}")


def main(argv: Sequence[str] | None = None) -> None:
    """Train the network, and print its scores beside bicubic, the `paper` model and the published methods."""
    parser = argparse.ArgumentParser(description="Train a small residual network on hdcn's shards, and score it.")
    parser.add_argument("shards", type=Path, help="the directory that `hdcn data` wrote")
    parser.add_argument("--iterations", type=int, default=1000, help="number of training steps (default: 1000)")
    parser.add_argument("--sets", nargs="+", default=["Set5"], help="datasets or directories to score (default: Set5)")
    parser.add_argument("--json", type=Path, help="write the scores to this file (default: only print them)")
    args = parser.parse_args(argv)
    if args.iterations < 1:
        parser.error(f"--iterations must be at least 1, not {args.iterations}")

    torch.manual_seed(0)
    model = ResNet()
    outputs = {"json": args.json} if args.json else None
    try:
        train_model(model, args.shards, args.iterations)
        print(hdcn.bench({"ResNet": model, "HDCN": "paper"}, sets=args.sets, scales=[2, 4], outputs=outputs))
    except hdcn.HdcnError as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
