"""The validation score of a training run."""

import hashlib
import math
from functools import cache, partial
from pathlib import Path
from statistics import fmean

from hdcn.data.datasets import ImageDataset, open_dataset
from hdcn.errors import DatasetError
from hdcn.evaluation.methods import EvaluationSample, Method, ModelMethod
from hdcn.evaluation.metrics import compute_psnr, is_constant
from hdcn.evaluation.pipeline import describe_constant_images
from hdcn.evaluation.protocols import Protocol, check_scorable, get_protocol
from hdcn.image_io.y_channel import convert_to_y_channel
from hdcn.inference.engines.choose import is_long_job
from hdcn.inference.upscaler import open_upscaler
from hdcn.models.architecture import SCALE
from hdcn.models.weights import Weights, infer_architecture
from hdcn.utils.parallel import map_in_threads
from hdcn.utils.progress import logger


class Validator:
    """Mean PSNR at x2 on a directory of HR images or of pairs, by the "paper" or the "everyday" protocol.

    To stay cheap, each image gets one of the everyday degradations in turn, instead of all seven.

    Attributes:
        fingerprint: The SHA-256 of the images' Y channels, which is independent of their names.
    """

    def __init__(
        self, directory: Path, engine: str, protocol: str = "paper", *, lr_directory: Path | None = None
    ) -> None:
        """Read the images. Raises DatasetError if they cannot be matched or scored."""
        rules = get_protocol(protocol)
        dataset = open_dataset(directory, lr_directory)
        sources = dataset.list_sources(SCALE)
        self._engine = engine
        self.hr_paths = [source.hr_path for source in sources]

        by_image = list_scorable_samples(dataset, rules)
        case_count = len(by_image[0])
        self._samples = [by_image[i % len(by_image)][i % case_count] for i in range(max(len(by_image), case_count))]
        self._baseline_psnr = fmean(_compute_sample_psnr(rules.baseline, sample) for sample in self._samples)

        digest = hashlib.sha256()
        for pixels in (pixels for source in sources for pixels in source.read() if pixels is not None):
            digest.update(convert_to_y_channel(pixels).tobytes())
        self.fingerprint = digest.hexdigest()

    def score(self, weights: Weights) -> tuple[float, float]:
        """Return the PSNR of `weights` in fp32, and that of the protocol's baseline."""
        architecture = infer_architecture(weights)
        long_job = is_long_job(architecture, sum(math.prod(sample.pair.hr_image.shape[:2]) for sample in self._samples))
        open_model = partial(open_upscaler, weights, self._engine, "fp32", parallel=False, long_job=long_job)
        upscaler = open_model()
        is_y_channel = architecture.upscale_factor == 1
        open_single_pass = cache(partial(open_model, single_pass=True)) if is_y_channel else None
        method = ModelMethod("this run's model", upscaler, open_single_pass=open_single_pass)
        with map_in_threads(
            partial(_compute_sample_psnr, method), self._samples, upscaler.engine.thread_count
        ) as psnrs:
            return fmean(psnrs), self._baseline_psnr


def list_scorable_samples(dataset: ImageDataset, protocol: Protocol) -> list[list[EvaluationSample]]:
    """Return each image's samples at x2. An image whose baseline PSNR is infinite is skipped with a warning.

    Raises:
        DatasetError: An image is too small, or all are constant.
    """
    by_image = []
    for source in dataset.list_sources(SCALE):
        check_scorable(source, SCALE)
        samples = protocol.make_samples(source)
        baseline_psnrs = (_compute_sample_psnr(protocol.baseline, sample) for sample in samples)
        if is_constant(samples[0].pair.hr_image, SCALE) or math.inf in baseline_psnrs:
            logger.warning(describe_constant_images([source.hr_path])[0])
        else:
            by_image.append(samples)
    if not by_image:
        message = f"every image in {dataset.directory} is constant"
        raise DatasetError(message, parameter="sets", value=dataset.directory)
    return by_image


def _compute_sample_psnr(method: Method, sample: EvaluationSample) -> float:
    return compute_psnr(method.upscale(sample), sample.pair.hr_image, SCALE)
