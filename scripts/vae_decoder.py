"""A decoder with the layers of Stable Diffusion's VAE, for bench_models.py."""

import torch.nn.functional as F
from torch import Tensor, nn


def norm_and_conv(channels: int, filters: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, filters, 3, padding=1))


class Residual(nn.Module):
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        self.skip = nn.Identity() if channels == filters else nn.Conv2d(channels, filters, 1)
        self.body = nn.Sequential(norm_and_conv(channels, filters), norm_and_conv(filters, filters))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.skip(x) + self.body(x)
        return result


class Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, channels)
        self.query, self.key, self.value, self.out = (nn.Linear(channels, channels) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(2).mT[:, None]
        mixed = F.scaled_dot_product_attention(self.query(tokens), self.key(tokens), self.value(tokens))
        result: Tensor = x + self.out(mixed)[:, 0].mT.reshape(x.shape)
        return result


def decoder() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(4, 512, 3, padding=1), Residual(512, 512), Attention(512), Residual(512, 512)]
    for channels, filters in ((512, 512), (512, 512), (512, 256), (256, 128)):
        layers += [Residual(channels, filters), Residual(filters, filters), Residual(filters, filters)]
        if filters > 128:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(filters, filters, 3, padding=1)]
    return nn.Sequential(*layers, norm_and_conv(128, 3))
