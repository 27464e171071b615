"""Upscaling image files. Several run at once, so that one is decoded or encoded while the network runs on another."""

import math
import threading
from collections.abc import Callable, Sequence
from itertools import accumulate

from hdcn.image_io.formats import Page
from hdcn.image_io.pixels import apply_in_unit_range, is_transparent
from hdcn.image_io.read import read_pages
from hdcn.inference.batch_plan import PER_IMAGE_ERRORS, BatchPlan, BatchRequest, FileResult, Job, make_failure_result
from hdcn.inference.cascade import count_output_pixels
from hdcn.inference.model import Model
from hdcn.utils.arrays import Array
from hdcn.utils.files import remove_stale_partial_files, write_via_temporary_file
from hdcn.utils.machine import get_thread_count
from hdcn.utils.parallel import map_in_threads, raise_if_cancelled
from hdcn.utils.progress import ProgressCallback, ProgressTracker

_MAX_PIXELS_IN_FLIGHT = 2**26  # of all running jobs' outputs, about 250 MB; a larger output runs alone
_CANCELLATION_POLL_SECONDS = 0.05


def upscale_files(
    request: BatchRequest,
    model: Model,
    progress: ProgressCallback | None = None,
    result_callback: Callable[[FileResult], object] | None = None,
) -> list[FileResult]:
    """Upscale image files and directories. An image that fails does not stop the others.

    `result_callback` receives each result: first those known from planning, then the others in input order. If a
    callback raises, the running jobs are cancelled and leave no file.

    Raises:
        ArgumentError: `request` is invalid as a whole.
    """
    plan = BatchPlan(request)
    results = []

    def report_result(result: FileResult) -> None:
        results.append(result)
        if result_callback:
            result_callback(result)

    for result in plan.early_results:
        report_result(result)
    for directory in {job.output.parent for job in plan.jobs}:
        remove_stale_partial_files(directory)

    tracker = ProgressTracker(progress, "upscaling", sum(map(_count_job_pixels, plan.jobs)), "px")
    thread_count = get_thread_count() + 1  # one extra thread covers the time spent on disk I/O
    window = _JobWindow(plan.jobs, max_job_count=2 * thread_count + 1)

    def run_job(index: int) -> FileResult:
        window.wait_until_admitted(index)
        return _JobRunner(plan.jobs[index], plan, model, tracker).run()

    with map_in_threads(run_job, range(len(plan.jobs)), thread_count) as job_results:
        for result in job_results:
            report_result(result)
            window.advance()
    return results


class _JobWindow:
    """A sliding window over the jobs, from the first unreported one, that bounds the memory of the running jobs."""

    def __init__(self, jobs: Sequence[Job], max_job_count: int) -> None:
        self._cumulative_pixels = [0, *accumulate(max(map(math.prod, job.output_sizes)) for job in jobs)]
        self._max_job_count = max_job_count
        self._start_index = 0
        self._condition = threading.Condition()

    def wait_until_admitted(self, index: int) -> None:
        with self._condition:
            while not self._contains(index):
                self._condition.wait(_CANCELLATION_POLL_SECONDS)
                raise_if_cancelled()

    def advance(self) -> None:
        with self._condition:
            self._start_index += 1
            self._condition.notify_all()

    def _contains(self, index: int) -> bool:
        job_count = index + 1 - self._start_index
        pixel_count = self._cumulative_pixels[index + 1] - self._cumulative_pixels[self._start_index]
        return job_count == 1 or (job_count <= self._max_job_count and pixel_count <= _MAX_PIXELS_IN_FLIGHT)


class _JobRunner:
    """Decodes, upscales and encodes one file."""

    def __init__(self, job: Job, plan: BatchPlan, model: Model, tracker: ProgressTracker) -> None:
        self._job = job
        self._plan = plan
        self._model = model
        self._tracker = tracker
        self._warnings = list(job.warnings)
        self._remaining_pixel_count = _count_job_pixels(job)
        self._lock = threading.Lock()

    def run(self) -> FileResult:
        job = self._job
        try:
            raise_if_cancelled()
            self._report_progress(0)
            with write_via_temporary_file(job.output) as partial_path:
                with partial_path.open("wb") as file:
                    job.encoding.write(file, map(self._upscale_page, read_pages(job.source)))
                raise_if_cancelled()
                self._report_progress(0)
                self._plan.check_output(job.output)  # it may have been created since planning
            result = FileResult(job.source, job.output, warnings=list(dict.fromkeys(self._warnings)))
        except PER_IMAGE_ERRORS as error:
            result = make_failure_result(job.source, error)
        self._tracker.add(self._remaining_pixel_count)
        return result

    def _upscale_page(self, page: Page) -> Page:
        pixels, metadata = page
        request = self._plan.request
        encoding = self._job.encoding
        output_size = request.target.compute_output_size(pixels.shape[:2])
        if request.strip:
            metadata = metadata.strip_nonessential()
        metadata = metadata.update_size(pixels.shape[:2], output_size)
        encoding.check_shapes([output_size, *self._job.output_sizes[1:]], pixels[0, 0].nbytes)
        self._warnings += encoding.list_warnings(pixels, metadata)
        cascade_count = 2 if is_transparent(pixels) else 1  # alpha goes through the network separately

        def upscale_pixels(lr_image: Array) -> Array:
            return self._model.upscale_pixels(
                lr_image,
                output_size,
                lambda pixel_count: self._report_progress(pixel_count // cascade_count),
                ensemble=request.ensemble,
                edge=request.edge,
                job_pixel_count=self._tracker.total,
            )

        return apply_in_unit_range(pixels, upscale_pixels), metadata

    def _report_progress(self, pixel_count: int) -> None:
        with self._lock:
            pixel_count = min(pixel_count, self._remaining_pixel_count)
            self._remaining_pixel_count -= pixel_count
        self._tracker.add(pixel_count)


def _count_job_pixels(job: Job) -> int:
    return sum(map(count_output_pixels, job.header.shapes, job.output_sizes))
