"""A server under systemd: a unit of ours, or a drop-in for the site's own."""

from __future__ import annotations

import contextlib
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import Mapping, Sequence

from ..._base import disk, procs, programs
from ..._base.errors import Failure, Refusal
from ..launch import Launch
from .manager import Manager

UNITS = Path("/etc/systemd/system")
DROP_IN = "zz-bi100.conf"  # drop-ins apply in the order of their names, and `systemctl edit` writes override.conf
HEADER = "# Written by bi100.fleet, which replaces it at each start."
_TIMEOUT = 300  # seconds for a command that waits for no server
_STOP_PHASES = 6  # systemd allows each phase of a stop, from ExecStop to the last SIGKILL, the whole TimeoutStopSec


def _quoted_argument(text: str) -> str:
    """Quote one argument of ExecStart against splitting, specifiers and variables (systemd.service(5))."""
    escaped = re.sub(r'[\x00-\x1f\x7f"\\]', lambda match: f"\\x{ord(match[0]):02x}", text)
    return '"' + escaped.replace("%", "%%").replace("$", "$$") + '"'


def command_line(words: Sequence[str]) -> str:
    return " ".join(map(_quoted_argument, words))


def runs() -> bool:
    """Return whether systemd runs on this machine."""
    return Path("/run/systemd/system").is_dir()


def _escaped_value(text: str) -> str:
    """Escape a setting that systemd takes to the end of the line, with no quoting, or refuse it."""
    if re.search(r"[\x00-\x1f]|[\\\s]$", text):
        raise Refusal(f"A systemd unit can't hold the path or name {text!r}.")
    return text.replace("%", "%%")


def environment_file(env: Mapping[str, str]) -> str:
    """Return the text of an EnvironmentFile with these variables."""
    quoted = {name: re.sub(r'["\\`$]', r"\\\g<0>", value) for name, value in env.items()}
    return "".join(f'{name}="{value}"\n' for name, value in quoted.items())


def service_section(launch: Launch, env_path: Path) -> list[str]:
    """Return the lines of a unit's [Service] section that run the launch."""
    lines = ["[Service]", f"EnvironmentFile={_escaped_value(str(env_path))}"]
    if launch.command:
        # Systemd would look for a bare name on its own fixed path, so resolve it with the server's PATH.
        program, *arguments = launch.program()
        program = shutil.which(program, path=launch.env.get("PATH")) or program
        words = [str(Path(launch.dir, program) if "/" in program else program), *arguments]
        lines += ["ExecStart=", f"ExecStart={command_line(words)}", f"WorkingDirectory={_escaped_value(launch.dir)}"]
    if launch.user:
        lines.append(f"User={_escaped_value(launch.user)}")
    return lines


def _attempt(*command: str, timeout: float = _TIMEOUT) -> subprocess.CompletedProcess[bytes]:
    """Run one of systemd's tools, whose exit status may be any."""
    try:
        return programs.run(command, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise Failure(f"{' '.join(command)} gave no answer within {timeout:g} s.") from None


def call(*command: str, timeout: float = _TIMEOUT) -> str:
    """Run one of systemd's tools, which must succeed, and return its output."""
    done = _attempt(*command, timeout=timeout)
    if done.returncode:
        raise Failure(f"{' '.join(command)} failed: {_decode_output(done.stderr).strip()}")
    return _decode_output(done.stdout)


def _decode_output(output: bytes) -> str:
    """Decode a program's output. A lone CR, as a progress bar in the journal has, ends a line too."""
    return re.sub(r"\r\n?", "\n", output.decode(errors="replace"))


class Unit(Manager):
    """A unit that we write."""

    def _show(self, name: str) -> str:
        """Return one property of the unit."""
        return call("systemctl", "show", "--value", "--property", name, "--", self.launch.unit).strip()

    def check(self) -> None:
        """Refuse a launch that systemd can't run here, or whose unit would override our settings."""
        if not runs():
            raise Refusal("systemd doesn't run on this node. Choose another bi100_service_manager.")
        if not re.fullmatch(r"\w[\w:.@-]*", self.launch.unit):
            raise Refusal(f"bi100_service_unit {self.launch.unit!r} is not a unit's name.")
        service_section(self.launch, self.folder)
        self._check_unit()
        self._check_overrides()

    def _check_unit(self) -> None:
        """Refuse a unit of that name which isn't ours."""
        super().check()
        fragment = self._show("FragmentPath")
        if fragment and HEADER not in Path(fragment).read_text(errors="replace"):
            raise Refusal(f"{fragment} is your own unit. Use bi100_service_manager=systemd_drop_in, or another name.")

    def owns(self, server: procs.Process) -> bool:
        groups = server.read("cgroup")
        return bool(re.search(rf"/{re.escape(self.launch.unit)}(/|$)", groups, re.M))

    def _install(self, section: list[str]) -> None:
        """Write and enable the unit, with this [Service] section."""
        lines = [
            HEADER,
            "[Unit]",
            "Description=Inference server",
            "After=network.target",
            "",
            *section,
            "Type=exec",
            "Restart=always",
            "RestartSec=5",
            "KillMode=mixed",
            "LimitNOFILE=65536",
            "",
            "[Install]",
            "WantedBy=multi-user.target",
            "",
        ]
        disk.save(UNITS / self.launch.unit, "\n".join(lines).encode(), 0o644)
        self._write_drop_in(section)
        call("systemctl", "enable", "--", self.launch.unit)

    def _write_drop_in(self, section: list[str]) -> None:
        """Write our drop-in with this section, or remove it if the section is empty."""
        folder = UNITS / f"{self.launch.unit}.d"
        unwanted = ["50-bi100.conf"]  # its name in release 0.1
        if section:
            disk.save(folder / DROP_IN, "\n".join([HEADER, *section, ""]).encode(), 0o644)
        else:
            unwanted.append(DROP_IN)
        disk.write({str(folder / name): None for name in unwanted if (folder / name).exists()})

    def _check_overrides(self) -> None:
        """Refuse a drop-in that would replace the command which ours sets."""
        for path in map(Path, self._show("DropInPaths").split()):
            applies_after_ours = path.name > DROP_IN and path.exists()
            if not (applies_after_ours and self.launch.command):
                continue
            if re.search(r"^\s*ExecStart\s*=", path.read_text(errors="replace"), re.M):
                raise Refusal(f"{path} sets the server's command after our {DROP_IN}. Rename it to sort earlier.")

    def start(self) -> None:
        """Write the launch's environment and service section, and have systemd start the unit without waiting."""
        env_path = self.folder / "environment"  # a separate file for root only, since anyone can read the unit
        disk.save(env_path, environment_file(self.marked().env).encode())
        self._install(service_section(self.launch, env_path))
        call("systemctl", "daemon-reload")
        self._check_overrides()  # again, since the reload may have shown systemd a new drop-in
        _attempt("systemctl", "reset-failed", "--", self.launch.unit)
        call("systemctl", "start", "--no-block", "--", self.launch.unit)

    def stop(self, timeout: float) -> None:
        """Stop the unit, with a temporary drop-in that gives it `timeout` seconds to end."""
        if self._show("LoadState") != "loaded":
            return
        timeout_drop_in = Path(f"/run/systemd/system/{self.launch.unit}.d/zz-bi100-stop.conf")
        disk.save(timeout_drop_in, f"[Service]\nTimeoutStopSec={max(1, round(timeout * 1000))}ms\n".encode(), 0o644)
        try:
            call("systemctl", "daemon-reload")
            call("systemctl", "stop", "--", self.launch.unit, timeout=_STOP_PHASES * timeout + _TIMEOUT)
        finally:
            timeout_drop_in.unlink()
            with contextlib.suppress(OSError):
                timeout_drop_in.parent.rmdir()
            call("systemctl", "daemon-reload")

    def retire(self) -> None:
        _attempt("systemctl", "disable", "--", self.launch.unit)
        self._write_drop_in(section=[])

    def remove(self) -> None:
        """Remove our drop-in, and the unit too if we wrote it. Raise if a server still runs by our unit."""
        path = UNITS / self.launch.unit
        if not runs():
            return
        if path.exists() and HEADER.encode() in path.read_bytes():
            if self._show("ActiveState") == "active":
                raise Failure(f"{path} is ours, and a server runs by it. Stop that, and run again.")
            call("systemctl", "disable", "--", self.launch.unit)
            path.unlink()
        self._write_drop_in(section=[])
        call("systemctl", "daemon-reload")
        _attempt("systemctl", "reset-failed", "--", self.launch.unit)

    def running(self) -> bool:
        """Return whether the unit has a job queued, or is starting or active and hasn't crashed and restarted."""
        if self._show("Job"):
            return True
        starting = self._show("ActiveState") in ("active", "activating") and self._show("SubState") != "auto-restart"
        return starting and self._show("NRestarts") in ("", "0")

    def log_position(self) -> str:
        return super().log_position() if self.launch.log else f"{time.time():.6f}"

    def log(self, position: str = "") -> str:
        if self.launch.log:
            return super().log(position)
        since = f"--since=@{position}" if position else f"--lines={self.log_lines}"
        return call("journalctl", "--output=cat", "--no-pager", since, f"--unit={self.launch.unit}")


class DropIn(Unit):
    """The site's own unit, with a drop-in of ours."""

    the_sites_own = True

    def _check_unit(self) -> None:
        if self._show("LoadState") != "loaded":
            raise Refusal(f"systemd has no unit {self.launch.unit}. Set bi100_service_unit to your own unit.")
        if self.launch.command and not self.launch.found:
            Manager.check(self)

    def _install(self, section: list[str]) -> None:
        self._write_drop_in([] if self.launch.found else section)

    def retire(self) -> None:
        self._write_drop_in(section=[])
