"""The `warpsmith` command, which is a program inside the package."""

import os
import signal
import sys

from ._install import COMMAND, command_environment


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    # Under the name cutlass_profiler, as through a link, the command takes that program's flags.
    name = "warpsmith" if sys.argv[0].endswith(".py") else sys.argv[0]
    os.execve(COMMAND, [name, *sys.argv[1:]], command_environment())


if __name__ == "__main__":
    main()
