import sys

from faultfs.errors import NO_WINDOWS
from faultfs.status import WRONG_CALL


def main() -> int:
    if sys.platform == "win32":  # where the command's own imports would fail
        print(NO_WINDOWS, file=sys.stderr)
        return WRONG_CALL
    from faultfs import cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
