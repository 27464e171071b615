"""`python -m benchmarks.figure` regenerates the README's figure, from a JPEG that comes with Matplotlib."""

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image

import hdcn
from benchmarks.harness import ROOT
from hdcn.experiments.figures import encode_contact_sheet
from tests.reference.hard_cases import resize_with_pillow

if __name__ == "__main__":
    lr_image = np.asarray(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))[20:130, 205:315]
    panels = {"Lanczos, x4": resize_with_pillow(lr_image, 4), "hdcn upscale, x4": hdcn.upscale(lr_image, 4)}
    (ROOT / "docs" / "before-after.png").write_bytes(encode_contact_sheet(panels, magnification=1))
