"""The check of long_decode."""

from .probe import Probe, read_request


def main() -> None:
    Probe(read_request(), decode=True).run()


if __name__ == "__main__":
    main()
