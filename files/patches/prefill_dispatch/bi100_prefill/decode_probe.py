"""The check of long_decode."""

from .probe import KernelProbe, read_request


def main() -> None:
    KernelProbe(read_request(), decode=True).run()


if __name__ == "__main__":
    main()
