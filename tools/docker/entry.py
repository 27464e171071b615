"""The image's entry point: runs make targets or an `hdcn` command as the owner of /work."""

import ctypes
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

WORK_DIRECTORY = Path("/work")
MAKEFILE = Path(__file__).parents[2] / "Makefile"
# Every other command of hdcn is a make target too.
COMMANDS_WITHOUT_TARGET = {
    "hdcn",
    "upscale",
    "score",
    "average",
    "curves",
    "export",
    "caffe",
    "recipe",
    "degrade",
    "figure",
}
TRAINING_TARGET = re.compile(r"all|ablation|train.*|stage\d")

_ANONYMOUS_VOLUME = re.compile(r"/[0-9a-f]{64}(/_data)?$")
_PR_SET_CHILD_SUBREAPER = 36


def switch_to_work_directory_owner() -> None:
    """Drop root privileges for those of the owner of /work, so that the results belong to that user."""
    owner = WORK_DIRECTORY.stat()
    if os.getuid() == 0 and owner.st_uid:
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    # That user has no entry in /etc/passwd, where libraries would look for a name and a home.
    os.environ |= {"HOME": str(WORK_DIRECTORY / "cache" / "home"), "USER": "hdcn"}
    Path(os.environ["HOME"]).mkdir(parents=True, exist_ok=True)


def describe_results_location() -> str:
    """Return how to resume and where the results are, for a mounted /work or an anonymous volume."""
    mounts = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    sources = [mount[3] for mount in mounts if mount[4] == str(WORK_DIRECTORY)]
    if any(not _ANONYMOUS_VOLUME.search(source) for source in sources):
        return "Results go to what you mounted at /work, and the same command resumes."
    name = socket.gethostname()
    return (
        "Results are in this container's own volume (which --rm would delete).\n"
        f"  resume:    docker start --attach {name}\n"
        f"  copy out:  docker cp {name}:/work/runs . && docker cp {name}:/work/bench.csv ."
    )


def get_setting(name: str, args: list[str]) -> str | None:
    """Return the last `--name` option or `NAME=` setting in `args`, or else the environment variable NAME."""
    values = re.findall(rf"(?:--{name}[ =]|\b{name.upper()}=)(\S+)", " ".join(args))
    return values[-1] if values else os.environ.get(name.upper())


def check_engine(args: list[str]) -> None:
    """Run training steps and exit if they fail, so that a GPU variant never falls back to the CPU."""
    engine = get_setting("engine", args) or "caffe"
    precision = get_setting("precision", args) or "fp32"
    gpu = ["--gpu"] if os.environ.get("HDCN_NEEDS_GPU") else []
    if run_command(["hdcn", "doctor", "--require", engine, "--precision", precision, *gpu]):
        sys.exit(
            "This image cannot train here. Give `docker run` --gpus all, and build the variant for your GPU with "
            "`make docker`: VARIANT=torch for Ampere and newer, VARIANT=caffe for older GPUs, VARIANT=cpu for none."
        )


def run_command(command: list[str]) -> int:
    """Return the exit status. Forward SIGTERM and SIGINT to all descendants, and wait while they save checkpoints."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    child = subprocess.Popen(command, start_new_session=True)
    signal_statuses = []

    def forward_signal(signal_number: int, frame: object) -> None:
        signal_statuses.append(128 + signal_number)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal_number)

    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, forward_signal)
    status = child.wait()
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-child.pid, 0)
    if signal_statuses:
        sys.exit(signal_statuses[0])
    return status


def build_command(args: list[str]) -> list[str]:
    """Return a make command for targets and NAME=VALUE, and an `hdcn` command if there is an option or no target."""
    has_option = any(arg.startswith("-") for arg in args)
    if args[0] == "make" or not (has_option or args[0] in COMMANDS_WITHOUT_TARGET):
        make_args = args[1:] if args[0] == "make" else args
        default_target = ["all"] if all("=" in arg for arg in make_args) else []
        return ["make", "HDCN=hdcn", *make_args, *default_target]
    command = list(args) if args[0] == "hdcn" else ["hdcn", *args]
    if command[1:2] == ["train"]:
        # The image's defaults come first, so that the user's options override them.
        defaults = {name: get_setting(name, []) for name in ("engine", "precision")}
        command[2:2] = [f"--{name}={value}" for name, value in defaults.items() if value]
    return command


def main(args: list[str]) -> int:
    """Run the container's arguments, and return the exit status."""
    switch_to_work_directory_owner()
    os.environ["MAKEFILES"] = str(MAKEFILE)
    command = build_command(args)
    targets = command if command[0] == "make" else command[1:2]
    if not any(map(TRAINING_TARGET.fullmatch, targets)):
        return run_command(command)
    check_engine(args)
    print(describe_results_location(), flush=True)
    try:
        return run_command(command)
    finally:
        print(describe_results_location(), flush=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
