"""From weights to upscaled pixels: the cascade, the two upscalers, tiling, the engines and `Model`."""
