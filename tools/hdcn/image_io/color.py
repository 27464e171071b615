"""Color spaces: ICC profiles, ITU-T H.273 code points (CICP), and PNG's gAMA and cHRM chunks."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hdcn.errors import ImageDecodeError, ImageEncodeError
from hdcn.image_io.pixels import make_contiguous
from hdcn.utils.arrays import Array

_D65 = (0.3127, 0.3290)
_SRGB_CHROMATICITIES = (*_D65, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060)
_UNSPECIFIED = 2
# By CICP primaries, the CIE x and y of white, red, green and blue.
_CHROMATICITIES = {
    1: _SRGB_CHROMATICITIES,
    _UNSPECIFIED: _SRGB_CHROMATICITIES,
    5: (*_D65, 0.640, 0.330, 0.290, 0.600, 0.150, 0.060),  # PAL
    6: (*_D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070),  # NTSC
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # DCI-P3
    12: (*_D65, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),  # Display P3
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_SRGB_TRANSFERS = (_UNSPECIFIED, 1, 6, 13, 14, 15)  # sRGB's curve and those of video, which displays treat alike
_HDR_TRANSFERS = {16: "PQ", 18: "HLG"}


class Cicp(NamedTuple):
    """A color space as code points, in the order of PNG's cICP chunk."""

    primaries: int
    transfer: int
    matrix: int = 0  # identity: the pixels are RGB
    full_range: int = 1

    @property
    def hdr_transfer(self) -> str | None:
        """The name of the transfer function if it is PQ or HLG."""
        return _HDR_TRANSFERS.get(self.transfer)

    @property
    def is_srgb(self) -> bool:
        """Whether displays treat it as sRGB."""
        return self.primaries in (1, _UNSPECIFIED) and self.transfer in _SRGB_TRANSFERS and bool(self.full_range)

    def make_profile(self, *, is_gray: bool) -> bytes:
        """Return the equivalent ICC profile. Raises ImageEncodeError if there is none, as for HDR."""
        chromaticities = _CHROMATICITIES.get(self.primaries)
        if not (chromaticities and self.full_range and self.transfer in (*_GAMMAS, *_SRGB_TRANSFERS)):
            name = f"HDR ({self.hdr_transfer})" if self.hdr_transfer else f"CICP {'/'.join(map(str, self))}"
            message = f"the color space is {name}, which only PNG output can store"
            raise ImageEncodeError(message, "format", parameter="color_space", value=self)
        return _make_profile(chromaticities, _GAMMAS.get(self.transfer), is_gray=is_gray)


def make_png_profile(chunks: dict[bytes, bytes], *, is_gray: bool) -> bytes | None:
    """Return the ICC profile equivalent to a PNG's gAMA and cHRM `chunks`, or None if they describe sRGB.

    Raises ImageEncodeError if their values describe no color space.
    """
    chromaticities: Sequence[float] = _SRGB_CHROMATICITIES
    if len(chunks.get(b"cHRM", b"")) == 32 and not is_gray:
        chromaticities = [value / 1e5 for value in struct.unpack(">8I", chunks[b"cHRM"])]
    encoding_gamma = int.from_bytes(chunks.get(b"gAMA", b"")[:4]) / 1e5
    gamma = 1 / encoding_gamma if encoding_gamma else None
    has_srgb_curve = not encoding_gamma or abs(encoding_gamma - 1 / 2.2) <= 0.01
    if b"sRGB" in chunks or (has_srgb_curve and np.allclose(chromaticities, _SRGB_CHROMATICITIES, 0, 0.002)):
        return None
    return _make_profile(chromaticities, gamma, is_gray=is_gray)


def _make_profile(chromaticities: Sequence[float], gamma: float | None, *, is_gray: bool) -> bytes:
    """Without `gamma`, the transfer function is sRGB's."""
    import imagecodecs

    options: dict[str, Any] = {"gamma": gamma} if gamma else {"transferfunction": "srgb"}
    if not is_gray:
        options["primaries"] = chromaticities[2:]
    try:
        return imagecodecs.cms_profile("gray" if is_gray else "rgb", whitepoint=chromaticities[:2], **options)
    except (ValueError, imagecodecs.CmsError) as error:
        message = f"no ICC profile has gamma={gamma} and chromaticities={chromaticities}"
        raise ImageEncodeError(message, "format", parameter="color_space", value=chromaticities) from error


def convert_to_srgb(pixels: Array, icc_profile: bytes) -> Array:
    """Convert uint8 or uint16 `pixels` to RGB in sRGB, keeping alpha. Raises ImageDecodeError for a corrupt profile."""
    import imagecodecs

    color_count = 3 if pixels.shape[2] > 2 else 1
    try:
        color = imagecodecs.cms_transform(
            make_contiguous(pixels[..., :color_count]),
            icc_profile,
            imagecodecs.cms_profile("srgb"),
            colorspace="rgb" if color_count == 3 else "gray",
            outcolorspace="rgb",
        )
    except imagecodecs.CmsError as error:
        raise ImageDecodeError(f"the ICC profile is corrupt ({error})", parameter="icc_profile") from error
    return np.dstack([color, pixels[..., color_count:]])


def find_cicp(icc_profile: bytes | None) -> Cicp | None:
    """Return the code points in the `cicp` tag of `icc_profile`, by which ICC 4.4 marks HDR."""
    if not icc_profile:
        return None
    table = icc_profile[132 : 132 + 12 * int.from_bytes(icc_profile[128:132])]
    for signature, offset, _ in struct.iter_unpack(">4sII", table[: len(table) // 12 * 12]):
        if signature == b"cicp" and offset + 12 <= len(icc_profile):
            return Cicp(*icc_profile[offset + 8 : offset + 10])
    return None
