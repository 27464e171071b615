"""The MATLAB image functions that super-resolution papers score with, in NumPy.

Images are (height, width) or (height, width, channels), in RGB order. Integer images span their type's range
and floating-point ones [0, 1].
"""

from .color import rgb2ycbcr, ycbcr2rgb
from .crop import modcrop, shave
from .metrics import psnr, ssim
from .resize import imresize

__all__ = ["imresize", "modcrop", "psnr", "rgb2ycbcr", "shave", "ssim", "ycbcr2rgb"]
