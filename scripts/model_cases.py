"""The models of bench_models.py, with random weights. A case is MODEL:BATCH."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

IMAGE = (3, 224, 224)
TORCHVISION = {"resnet50": IMAGE, "mobilenet_v2": IMAGE, "convnext_tiny": IMAGE, "r3d_18": (3, 16, 112, 112)}

VIDEO_DECODERS = {
    "wan_decoder": ("AutoencoderKLWan", (16, 6, 60, 104)),  # to 21 frames of 480 x 832
    "cogvideox_decoder": ("AutoencoderKLCogVideoX", (16, 3, 60, 90)),  # 9 of 480 x 720, which is one chunk
    "hunyuan_decoder": ("AutoencoderKLHunyuanVideo", (16, 4, 44, 80)),  # 13 of 352 x 640
    "ltx_decoder": ("AutoencoderKLLTXVideo", (128, 7, 16, 24)),  # 49 of 512 x 768
    "mochi_decoder": ("AutoencoderKLMochi", (12, 2, 60, 106)),  # 7 of 480 x 848
}
"""The class in diffusers, and the shape of a latent."""


class Case(NamedTuple):
    model: nn.Module
    """In f32. It returns one tensor."""
    inputs: list[Tensor]
    dtype: torch.dtype = torch.float16
    trains: bool = False
    """Under autocast to `dtype`, forward and backward."""
    dynamic: bool = False


class Calling(nn.Module):
    """One method of a diffusers model."""

    def __init__(self, model: nn.Module, method: str) -> None:
        super().__init__()
        self.model, self.method = model, method

    def forward(self, *inputs: Tensor) -> Any:
        return getattr(self.model, self.method)(*inputs, return_dict=False)[0]


def classifier(name: str, batch: int) -> Case:
    """Batch norm takes its statistics from the input, or activations would vanish or overflow."""
    import torchvision

    model, x = torchvision.models.get_model(name), torch.randn(max(batch, 8), *TORCHVISION[name])
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(x)
    return Case(model.eval(), [x[:batch]])


def training(batch: int) -> Case:
    import torchvision

    return Case(torchvision.models.resnet50().train(), [torch.randn(batch, *IMAGE)], torch.bfloat16, trains=True)


def any_size_decoder(batch: int) -> Case:
    from vae_decoder import decoder

    return Case(decoder().eval(), [torch.randn(batch, 4, 64, 72)], dynamic=True)


def image_decoder(batch: int) -> Case:
    """Stable Diffusion's, to 1024 x 1024."""
    import diffusers

    model = diffusers.AutoencoderKL(
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
    )
    return Case(Calling(model, "decode").eval(), [torch.randn(batch, 4, 128, 128)])


def video_decoder(name: str, batch: int) -> Case:
    import diffusers

    autoencoder, latent = VIDEO_DECODERS[name]
    model = Calling(getattr(diffusers, autoencoder)(), "decode")
    return Case(model.eval(), [torch.randn(batch, *latent)], torch.bfloat16)


def unet(batch: int) -> Case:
    """Stable Diffusion 1.5's, for 512 x 512."""
    import diffusers

    model = Calling(diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768), "forward")
    return Case(model.eval(), [torch.randn(batch, 4, 64, 64), torch.full((batch,), 500), torch.randn(batch, 77, 768)])


MODELS: dict[str, Callable[[int], Case]] = {
    **{name: functools.partial(classifier, name) for name in TORCHVISION},
    "vae": any_size_decoder,
    "sd_decoder": image_decoder,
    **{name: functools.partial(video_decoder, name) for name in VIDEO_DECODERS},
    "sd_unet": unet,
    "resnet50_training": training,
}
GROUPS = {
    "torchvision": [f"{name}:{batch}" for name in TORCHVISION for batch in (1, 32)],
    "generative": ["sd_decoder:1", "wan_decoder:1", "sd_unet:2"],
    "video": ["cogvideox_decoder:1", "hunyuan_decoder:1", "ltx_decoder:1", "mochi_decoder:1"],
    "training": ["resnet50_training:64"],
}


def build(case: str) -> Case:
    """On the GPU, and the same in every process. For inference, the weights are such as the case's type holds."""
    name, _, batch = case.partition(":")
    torch.manual_seed(0)
    with torch.device("cuda"):
        built = MODELS[name](int(batch or 1))
    if not built.trains:
        built.model.to(built.dtype).float()
    return built


def as_timed(case: Case) -> Case:
    """Channels-last, and for inference in its own type. The model is changed in place."""

    def channels_last(tensor: Tensor) -> Tensor:
        layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
        return tensor.contiguous(memory_format=layouts.get(tensor.ndim, torch.contiguous_format))

    case.model.to(torch.float32 if case.trains else case.dtype)._apply(channels_last)
    return case._replace(inputs=[channels_last(x) for x in case.inputs])
