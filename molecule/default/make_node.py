"""Make a scenario's node in the lab that BI100_LAB names, in place of whatever an interrupted run left there."""

import argparse
import os

from lab import bare
from lab.fleet import CACHE_FLAGS, Lab


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serving", action="store_true", help="start its unpatched server")
    parser.add_argument("--no-cache", action="store_true", help="serve without chunked prefill and prefix caching")
    parser.add_argument("--only", nargs=2, metavar=("DISTRIBUTION", "VERSION"), help="install this in place of vLLM")
    args = parser.parse_args()

    lab = Lab(os.environ["BI100_LAB"])
    lab.down()
    if args.only:
        node = bare.add(lab, *args.only)
    else:
        node = lab.up(1, start=args.serving, cache_flags=() if args.no_cache else CACHE_FLAGS)["node1"]
        node.vars["lab_port"] = node.port
    node.vars |= {
        "lab_folder": str(node.folder),
        "lab_site": str(node.site),
        "bi100_report_dir": str(node.folder / "reports"),
        "bi100_prefill_policy": "fallback",  # with one kernel, a probe is quick
        "bi100_prefill_kernels": ["safe"],
    }
    lab.save()


if __name__ == "__main__":
    main()
