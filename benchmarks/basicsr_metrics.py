"""BasicSR's PSNR and SSIM, the baseline for `hdcn score`.

BasicSR 1.4.2's setup.py fails on Python 3.14, so put its source directory on PYTHONPATH instead of installing it.
"""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

import cv2
import numpy as np

from hdcn.image_io.discovery import list_images


def import_metrics() -> ModuleType:
    """Import `basicsr.metrics.psnr_ssim` without its packages' __init__ files, which import every architecture."""
    for package in "basicsr", "basicsr.utils", "basicsr.metrics":
        spec = importlib.util.find_spec(package)
        assert spec
        sys.modules[package] = importlib.util.module_from_spec(spec)
    vars(sys.modules["basicsr.utils"]).update(bgr2ycbcr=importlib.import_module("basicsr.utils.color_util").bgr2ycbcr)
    return importlib.import_module("basicsr.metrics.psnr_ssim")


def score_directories(metrics: ModuleType, sr_directory: Path, hr_directory: Path, scale: int) -> tuple[float, float]:
    """Return the mean Y-channel PSNR and SSIM of two directories whose images sort in the same order."""
    psnrs = []
    ssims = []
    for sr_path, hr_path in zip(list_images(sr_directory), list_images(hr_directory), strict=True):
        sr_image = np.asarray(cv2.imread(str(sr_path), cv2.IMREAD_ANYCOLOR))
        hr_image = np.asarray(cv2.imread(str(hr_path), cv2.IMREAD_ANYCOLOR))[: sr_image.shape[0], : sr_image.shape[1]]
        psnrs.append(metrics.calculate_psnr(sr_image, hr_image, scale, test_y_channel=True))
        ssims.append(metrics.calculate_ssim(sr_image, hr_image, scale, test_y_channel=True))
    return float(np.mean(psnrs)), float(np.mean(ssims))
