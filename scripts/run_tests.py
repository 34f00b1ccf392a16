"""Run the linters and the tests, a few jobs at a time, and list what was skipped and why."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from xml.etree import ElementTree

from lab import containers, haproxy, kubernetes, processes, system, traces

ROOT = Path(__file__).resolve().parent.parent
NEEDS = {
    "balancer": haproxy.why_not,
    "containers": containers.why_not,
    "discover": lambda: system.lacking("unshare", "nsenter", root=True),
    "kubernetes": kubernetes.why_not,
}
DEFAULT = ("lint", "unit", "cycle", "engine", "one_rollout")
OTHER_PYTHONS = ("node38", "engine310")  # from conda-forge, and set up when they are chosen
# These jobs begin early, the longest at the front, so that no core idles at the end.
LONG = (
    "kubernetes",
    "containers",
    "newer_engines",
    "managers",
    "under_load",
    "rolling",
    "serving",
    "install",
    "adopting",
    "engine",
    "cycle",
    "ansible-lint",
)


@dataclass(frozen=True)
class SuiteJob:
    name: str
    command: list[str]
    why_not: str | None = None


@dataclass
class Result:
    counts: Counter[str] = field(default_factory=Counter)
    skips: Counter[str] = field(default_factory=Counter)
    cpu_seconds: float = 0


def pytest(*paths: str, env: str = "") -> SuiteJob:
    python = f".cache/envs/{env}/bin/python" if env else sys.executable
    return SuiteJob(
        " ".join(filter(None, (env, *paths))), [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *paths]
    )


def each_file(folder: str) -> list[SuiteJob]:
    return [pytest(str(path.relative_to(ROOT))) for path in sorted((ROOT / folder).glob("test_*.py"))]


def scenario(name: str) -> SuiteJob:
    why_not = NEEDS[name]() if name in NEEDS else None
    return SuiteJob(f"molecule {name}", ["molecule", "test", "--scenario-name", name], why_not)


def lint() -> list[SuiteJob]:
    return [
        SuiteJob("ansible-lint", ["ansible-lint"]),
        SuiteJob("mypy", ["mypy", "plugins", "files", "lab", "benchmarks", "scripts", "scripts/setup"]),
        SuiteJob("ruff check", ["ruff", "check", ".", "scripts/setup"]),
        SuiteJob("ruff format", ["ruff", "format", "--check", ".", "scripts/setup"]),
        SuiteJob("reference", ["scripts/reference", "--check"]),
    ]


def parts() -> dict[str, list[SuiteJob]]:
    """Return the jobs of each part, by the names that the command line takes."""
    scenarios = sorted(path.parent.name for path in ROOT.glob("molecule/*/molecule.yml"))
    named = {
        "containers": [scenario("containers"), pytest("tests/containers")],
        "rolling": each_file("tests/rolling"),
        "serving": each_file("tests/serving"),
        "released": each_file("tests/released"),
        "install": [pytest("tests/install")],
        "lab": [pytest("tests/lab")],
        "engine": [pytest("tests/engine"), pytest("tests/kernels")],
        "unit": [pytest("tests/controller"), pytest("tests/node")],
        "lint": lint(),
        "one_rollout": [scenario("rollout")],
        "molecule": [scenario(name) for name in scenarios if name not in ("containers", "rollout")],
    }
    # Any other folder of tests is a part of its own name, so that none is forgotten.
    folders = {path.relative_to(ROOT).parts[1] for path in ROOT.glob("tests/*/**/test_*.py")}
    others = sorted(folders - named.keys() - {"kernels", "controller", "node"})
    return {
        **named,
        **{name: [pytest(f"tests/{name}")] for name in others},
        "engine310": [pytest("tests/engine", env="engine310")],
        "node38": [pytest("tests/node", env="node38")],
    }


def environment(job: SuiteJob, packed: str) -> dict[str, str]:
    """Return a job's environment variables.

    `packed` is a folder in which playbooks share their packed modules. Those that test installing pack their own.
    """
    # Unbuffered, Python reads a module that Ansible pipes to it byte by byte.
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONUNBUFFERED")}
    if job.name.startswith(("tests/", "molecule")) and job.name not in ("tests/install", "tests/publishing"):
        env |= {"ANSIBLE_CALLBACK_PLUGINS": str(ROOT / "tests/support/callbacks"), "BI100_PACKED_MODULES": packed}
        if job.name.startswith("tests/"):  # molecule runs every role's modules as they are packed
            env["BI100_FORK_MODULES"] = "1"
    # Tests edit a file and import it again within a second, which bytecode would hide. `main` compiles our own code.
    return {**env, "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}


def outcome(case: ElementTree.Element) -> str:
    """Return whether a test case of a JUnit file has failed, was skipped or has passed."""
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def run(job: SuiteJob, packed: str) -> Result:
    """Run a job, print its line, and return its counts. One without test cases counts as one test."""
    if job.why_not:
        return Result(Counter(skipped=1), Counter([f"{job.name}: {job.why_not}"]))
    started = time.monotonic()
    result = Result()
    with tempfile.TemporaryDirectory(prefix="bi100-") as folder:
        junit = Path(folder, "junit.xml")
        options = [f"--junitxml={junit}", f"--basetemp={folder}/tmp"] if "pytest" in job.command else []
        env = environment(job, packed)
        cpu = Path(folder, "cpu")
        command = [sys.executable, "scripts/cpu_time.py", str(cpu), *job.command, *options]
        done = subprocess.run(command, cwd=ROOT, env=env, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
        result.cpu_seconds = float(cpu.read_text())
        cases = ElementTree.parse(junit).iter("testcase") if junit.exists() else ()
        for case in cases:
            result.counts[outcome(case)] += 1
            result.skips.update(f"{job.name}: {skip.get('message')}" for skip in case.iter("skipped"))
    if done.returncode and not result.counts["failed"]:
        result.counts["failed"] += 1
    if not result.counts:
        result.counts["passed"] += 1
    output = done.stdout.decode(errors="replace") if done.returncode else ""
    took = f"{time.monotonic() - started:4.0f} s {result.cpu_seconds:4.0f} CPU s"
    print(f"{output}{'FAILED' if done.returncode else 'ok':6} {took}  {job.name}", flush=True)
    return result


def rank(job: SuiteJob) -> int:
    """Return a job's place in the order of starting, with the long ones first."""
    return next((index for index, word in enumerate(LONG) if word in job.name), len(LONG))


def run_all(jobs: list[SuiteJob], at_a_time: int) -> list[Result]:
    jobs = sorted(jobs, key=rank)
    with tempfile.TemporaryDirectory(prefix="bi100-") as packed, ThreadPoolExecutor(at_a_time) as pool:
        return list(pool.map(lambda job: run(job, packed), jobs))


def judge_leaks(before: traces.MachineState, marker: str) -> Result:
    """Fail for each thing that the jobs have left on the machine."""
    with suppress(TimeoutError):  # an idle SSH connection ends by itself after a minute
        processes.wait_until(lambda: not traces.look(marker).namespaces, "the last processes", 90)
    after = traces.look(marker)
    if loaded := sorted(after.modules - before.modules):
        print(f"The kernel loaded these modules meanwhile, as it does on demand: {', '.join(loaded)}")
    leaks = traces.leaks(before, after)
    for leak in leaks:
        print(f"LEAKED {leak}")
    return Result(Counter(failed=len(leaks), passed=0 if leaks else 1))


def main() -> None:
    known = parts()
    parser = argparse.ArgumentParser(prog="scripts/test", description=__doc__)
    about_parts = f"{', '.join(known)}. The default is {', '.join(DEFAULT)}, without the tests that need root"
    parser.add_argument("parts", nargs="*", metavar="PART", help=about_parts)
    parser.add_argument("--all", action="store_true", help="every part, as in CI; needs root and micromamba")
    parser.add_argument("--no-skips", action="store_true", help="fail on a skip, unless it is for want of a GPU")
    parser.add_argument("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0)) + 1))
    args = parser.parse_args()
    if unknown := [name for name in args.parts if name not in known]:
        parser.error(f"unknown part {unknown[0]!r}; choose from {', '.join(known)}")
    by_default = not (args.parts or args.all)
    chosen = [name for name in known if args.all or name in (args.parts or DEFAULT)]
    for name in set(chosen) & set(OTHER_PYTHONS):
        subprocess.run([ROOT / "scripts/setup", name], check=True)
    if by_default:
        os.environ[system.WITHOUT_ROOT] = "1"
    for folder in ("plugins", "lab"):
        compileall.compile_dir(ROOT / folder, quiet=1)

    jobs = [job for name in chosen for job in known[name]]
    started = time.monotonic()
    print(f"==> {len(jobs)} jobs, {args.jobs} at a time: {', '.join(chosen)}", flush=True)
    marker = os.environ[traces.MARKER] = os.urandom(8).hex()
    before = None if system.lacking(root=True) else traces.look(marker)
    results = run_all(jobs, args.jobs)
    if before:
        results.append(judge_leaks(before, marker))

    counts = sum((result.counts for result in results), Counter())
    skips = sum((result.skips for result in results), Counter())
    for reason, count in skips.items():
        print(f"skipped {count}: {reason}")
    if by_default:
        print(f"not run: {', '.join(name for name in known if name not in chosen)}. Name them, or give --all")
    core_minutes = sum(result.cpu_seconds for result in results) / 60
    print(f"==> {(time.monotonic() - started) / 60:.1f} minutes, {core_minutes:.1f} core-minutes")
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    if args.no_skips and any("CUDA" not in reason for reason in skips):
        sys.exit("Only tests that need a CUDA device may be skipped.")
    sys.exit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
