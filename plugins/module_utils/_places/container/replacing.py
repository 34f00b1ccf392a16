"""What a container of ours would lose of the site's own, which it is to replace. Nothing here touches a disk."""

from __future__ import annotations

from typing import Collection, Iterator

from ..._base.errors import Refusal
from ..._serving.command import option
from ..._serving.launch import KEY, Launch
from .engine import Inspection, environment, labels
from .launches import own_command

_SUPERVISORS = {
    "com.docker.compose.project": "Compose",
    "io.podman.compose.project": "Compose",
    "io.kubernetes.pod.name": "Kubernetes",
    "PODMAN_SYSTEMD_UNIT": "a systemd unit",
}
_SET_BY_THE_ENGINE = ("container", "HOME", "HOSTNAME", "TERM", "PATH", "http_proxy", "https_proxy", "no_proxy")
_LIMITS = {
    "Memory": ("--memory", "-m"),
    "NanoCpus": ("--cpus",),
    "CpuQuota": ("--cpu-quota", "--cpus"),
    "CpusetCpus": ("--cpuset-cpus",),
    "CpusetMems": ("--cpuset-mems",),
    "PidsLimit": ("--pids-limit",),
    "Ulimits": ("--ulimit",),
    "ExtraHosts": ("--add-host",),
    "DeviceRequests": ("--gpus", "--device"),
}
_PODMANS_DEFAULTS = ("PidsLimit", "Ulimits")  # it shows these for every container


def check(old: Inspection, old_image: Inspection, new: Launch, new_image: Inspection, drop: Collection[str]) -> None:
    name = old["Name"].lstrip("/")
    for supervisor in (each for label, each in _SUPERVISORS.items() if label in labels(old)):
        raise Refusal(
            f"The container {name} belongs to {supervisor}, which would revive or remove it once we set it aside. "
            "Name the baked image there and leave bi100_container_image out, or remove the container from it first."
        )
    lost = {what: remedy for what, remedy in _losses(old, old_image, new, new_image) if what.lstrip("-") not in drop}
    if lost:
        listed = "; ".join(f"{what} ({remedy})" for what, remedy in lost.items())
        raise Refusal(
            f"A container from bi100_container_image would lose this of {name}: {listed}. Give each in the setting "
            "named, or name it in bi100_container_drop."
        )


def _losses(old: Inspection, old_image: Inspection, new: Launch, new_image: Inspection) -> Iterator[tuple[str, str]]:
    options = new.container["options"]

    def given(flags: Collection[str], words: Collection[str] = options) -> bool:
        return any(word.partition("=")[0] in flags for word in words)

    values = [word.partition("=")[2] if word.startswith("-") else word for word in options]
    kept = {*new.env, *(value.partition("=")[0] for value in values)}
    for variable, value in environment(old).items():
        inherited = value in (environment(old_image).get(variable), environment(new_image).get(variable))
        if not (inherited or variable in kept or {variable, variable.lower()} & {*_SET_BY_THE_ENGINE}):
            yield variable, "bi100_api_key" if variable == KEY else "bi100_service_env"
    if option(own_command(old), "--api-key") and not new.key():
        yield KEY, "bi100_api_key"
    for field, flags in _LIMITS.items():
        default = field in _PODMANS_DEFAULTS and "OCIRuntime" in old
        asked = given(flags, old["Config"].get("CreateCommand") or ()) if default else old["HostConfig"].get(field)
        if asked and not given(flags) and not (field == "CpuQuota" and old["HostConfig"].get("NanoCpus")):
            yield flags[0], "bi100_container_options"
    automatic = {old["Id"][:12], old["Name"].lstrip("/"), old["Config"].get("Hostname")}
    for network in (old["NetworkSettings"].get("Networks") or {}).values():
        for alias in sorted(set(network.get("Aliases") or ()) - automatic - set(values)):
            yield alias, "--network-alias in bi100_container_options"
    targets = {part.rpartition("=")[2] for value in values for part in value.replace(",", ":").split(":")}
    for mount in old["Mounts"]:
        if mount["Type"] == "bind" and mount["Destination"] not in targets:
            yield mount["Destination"], "bi100_container_volumes"
