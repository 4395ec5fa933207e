"""The `plimsoll` command, in which `CREATE FUNCTION .. LANGUAGE PYTHON` works."""

import os
import signal
import sys

from . import _native


def main() -> None:
    # The command has its own handlers, and Python's would never get to run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Last, so that no file in the working directory hides a package.
    sys.path.append(os.getcwd())
    status = _native.run_command(sys.executable, ["plimsoll", *sys.argv[1:]])
    sys.stdout.flush()
    sys.stderr.flush()
    # The command leaves threads to end with the process, which the interpreter must not wait for.
    os._exit(status)


if __name__ == "__main__":
    main()
