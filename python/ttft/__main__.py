"""The `ttft` command."""

import sys

from . import _native


def main() -> int:
    return _native.main(["ttft", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
