"""`python -m benchmarks.microscope DIRECTORY` writes synthetic 12-bit microscopy images, to try fine-tuning on."""

import sys
from pathlib import Path

from tests.reference.microscope import write_datasets

if __name__ == "__main__":
    write_datasets(Path(sys.argv[1]))
