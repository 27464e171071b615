"""`python -m hdcn`."""

from hdcn.cli import main

raise SystemExit(main())
