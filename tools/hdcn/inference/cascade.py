"""The paper's cascade: one x2 network serves every scale.

The network is applied again and again until the image is at least as large as the requested size, and the result is
downscaled to that size by bicubic interpolation. So x2 takes one pass, x3 and x4 take two, and x5 to x8 take three.
"""

from collections.abc import Callable

from hdcn.models.architecture import SCALE

type Size = tuple[int, int]  # height, width


def run_cascade[Image](
    lr_image: Image,
    input_size: Size,
    output_size: Size,
    run_pass: Callable[[Image, Size], Image],
    downscale: Callable[[Image, Size], Image],
) -> Image:
    """Upscale `lr_image` from `input_size` to `output_size`.

    `run_pass(image, size)` upscales by 2, to `size`, with the network. `downscale(image, size)` is bicubic.
    """
    image = lr_image
    pass_sizes = list_pass_sizes(input_size, output_size)
    for size in pass_sizes:
        image = run_pass(image, size)
    if pass_sizes[-1] != output_size:
        image = downscale(image, output_size)
    return image


def list_pass_sizes(input_size: Size, output_size: Size) -> list[Size]:
    """Return the image size after each pass of the network. There is at least one pass."""
    sizes = []
    height, width = input_size
    while True:
        height *= SCALE
        width *= SCALE
        sizes.append((height, width))
        if height >= output_size[0] and width >= output_size[1]:
            return sizes


def count_output_pixels(input_size: Size, output_size: Size) -> int:
    """Return the pixels that all passes compute for one opaque image: the total that a `PixelCallback` receives."""
    return sum(height * width for height, width in list_pass_sizes(input_size, output_size))
