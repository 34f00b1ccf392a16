"""A container's `inspect` record as a flat table that can be compared with another's. Nothing here touches a disk.

Each row of the table is a trait: one setting of the container, such as one volume. Every field of the record is
included, unless `_NO_SETTINGS` lists it. A field in `OPTIONS` is named by its option of `create`, and any other field
keeps its own name.
"""

from __future__ import annotations

import json
import os
import re
import socket
from typing import Any, Collection, Dict, Iterator, Mapping, Tuple

from .engine import Inspection, environment, gpus_option

Trait = Tuple[str, str]  # an option or a field, and which of its items, such as ("--volume", "/model")
Traits = Dict[Trait, str]  # each with its value, as the option takes it
Rows = Iterator[Tuple[Trait, str]]

OPTIONS = {
    "Privileged": "--privileged",
    "CapAdd": "--cap-add",
    "CapDrop": "--cap-drop",
    "GroupAdd": "--group-add",
    "SecurityOpt": "--security-opt",
    "ReadonlyRootfs": "--read-only",
    "User": "--user",
    "Tmpfs": "--tmpfs",
    "IpcMode": "--ipc",
    "PidMode": "--pid",
    "UTSMode": "--uts",
    "UsernsMode": "--userns",
    "ShmSize": "--shm-size",
    "Memory": "--memory",
    "MemorySwap": "--memory-swap",
    "MemoryReservation": "--memory-reservation",
    "NanoCpus": "--cpus",
    "CpuQuota": "--cpu-quota",
    "CpuPeriod": "--cpu-period",
    "CpuShares": "--cpu-shares",
    "CpusetCpus": "--cpuset-cpus",
    "CpusetMems": "--cpuset-mems",
    "PidsLimit": "--pids-limit",
    "Ulimits": "--ulimit",
    "Sysctls": "--sysctl",
    "OomScoreAdj": "--oom-score-adj",
    "Init": "--init",
    "Runtime": "--runtime",
    "Devices": "--device",
    "DeviceRequests": "--gpus",
    "CgroupParent": "--cgroup-parent",
    "Hostname": "--hostname",
    "ExtraHosts": "--add-host",
    "Dns": "--dns",
    "DnsSearch": "--dns-search",
    "Aliases": "--network-alias",
    "IPAMConfig": "--ip",
    "WorkingDir": "--workdir",
    "Labels": "--label",
    "Env": "--env",
    "LogDriver": "--log-driver",
    "LogConfig": "--log-opt",
    "Healthcheck": "--health-cmd",
    "StopSignal": "--stop-signal",
    "StopTimeout": "--stop-timeout",
    "Annotations": "--annotation",
}
# The fields that are left out of the table.
_NO_SETTINGS = {
    # The container's identity, and its state at run time.
    *("Id", "Name", "Created", "State", "RestartCount", "ExecIDs", "GraphDriver", "Image", "ImageName", "ImageDigest"),
    *("ResolvConfPath", "HostnamePath", "HostsPath", "LogPath", "OCIConfigPath", "ContainerIDFile", "NetworkDisabled"),
    *("NetworkID", "EndpointID", "Gateway", "IPAddress", "IPPrefixLen", "IPv6Gateway", "GlobalIPv6Address"),
    *("GlobalIPv6PrefixLen", "DNSNames", "ProcessLabel", "MountLabel"),
    # The terminal of whoever started it.
    *("AttachStdin", "AttachStdout", "AttachStderr", "Tty", "OpenStdin", "StdinOnce", "ConsoleSize"),
    # Fields that a rollout sets itself.
    *("Path", "Args", "Cmd", "Entrypoint", "ArgsEscaped", "RestartPolicy", "AutoRemove"),
    # Fields whose content other rows already hold.
    *("Config", "HostConfig", "NetworkSettings", "Mounts", "Binds", "Volumes", "VolumesFrom", "ExposedPorts"),
    *("NetworkMode", "PortBindings", "EffectiveCaps", "BoundingCaps", "AppArmorProfile", "OCIRuntime", "CreateCommand"),
}
_ENGINE_ANNOTATIONS = (
    "io.podman.",
    "io.kubernetes.cri-o.",
    "io.container.manager",
    "org.opencontainers.image.stopSignal",
)
_KNOWN_MOUNT_FIELDS = {"Type", "Name", "Source", "Destination", "Target", "Driver", "Mode", "RW", "ReadOnly"}
_PRIVATE_IPC = ("private", "shareable")
_MOUNT_FLAGS = ("noexec", "nosuid", "nodev", "shared", "rshared", "slave", "rslave")
# Podman's record omits these options, or mixes podman's defaults into them. So they are read from the command line that
# created the container, like any option that we don't know.
_PODMAN_HIDES = {"--sysctl", "--device", "--gpus", "--ip", "--ulimit", "--ipc", "--userns", "--security-opt"}
_SHORT = {"-v": "--volume", "-P": "--publish-all"}
_PODMAN_SHOWS = {
    *set(OPTIONS.values()) - _PODMAN_HIDES,
    *("--name", "--detach", "--rm", "--replace", "--restart", "--pull", "--quiet", "--cidfile", "--tty"),
    *("--interactive", "--entrypoint", "--env-file", "--network", "--net", "--publish", "--expose"),
    *("--volumes-from", "--health-interval", "--health-retries", "--health-timeout", "--no-healthcheck"),
}


def of(container: Inspection) -> Traits:
    """Return a container's traits. Two containers that were created with the same options have equal traits."""
    record = _without_id(container)
    rows: Traits = {}
    for name, value in _fields(record).items():
        if name not in _NO_SETTINGS:
            rows.update(_rows(name, value))
    rows.update(_networks(record))
    rows.update(_ports(record))
    rows.update(_mounts(record))
    is_podman = bool(record["Config"].get("CreateCommand"))
    if is_podman:
        mounted = {item for option, item in rows if option in ("--volume", "--tmpfs")}
        rows = {(option, item): value for (option, item), value in rows.items() if option not in _PODMAN_HIDES}
        rows.update(_command_line(record["Config"], mounted))
    return rows


def _without_id(container: Inspection) -> Inspection:
    """Return the record with `ID` wherever it has the container's id, be that short or whole."""
    short_id = container["Id"][:12]
    rest_of_id = container["Id"][12:]
    return dict(json.loads(json.dumps(container).replace(short_id, "ID").replace(rest_of_id, "")))


def _fields(record: Inspection) -> dict[str, Any]:
    """Return the fields of the record, its `Config` and its `HostConfig` in one dict.

    Values that Docker and podman write differently get one form. A field is left out if it only has the engine's
    default, or follows from another field.
    """
    host = record["HostConfig"]
    config = record["Config"]
    fields = {**record, **config, **host}
    log = host.get("LogConfig") or {}
    user = config.get("User") or ""
    annotations = fields.get("Annotations") or {}
    fields.update(
        User="" if user.partition(":")[0] in ("0", "root") else user,
        WorkingDir=config.get("WorkingDir") or "/",
        Runtime=record.get("OCIRuntime") or host.get("Runtime"),
        Env=_variables(record),
        Labels={name: value or "''" for name, value in (config.get("Labels") or {}).items()},
        Annotations={name: value for name, value in annotations.items() if not name.startswith(_ENGINE_ANNOTATIONS)},
        LogDriver=log.get("Type"),
        LogConfig={**{name: log[name] for name in log.keys() - {"Type", "Config"}}, **(log.get("Config") or {})},
        NanoCpus=(host.get("NanoCpus") or 0) / 1e9,
        Tmpfs={path: f"{path}:{flags}".rstrip(":") for path, flags in (host.get("Tmpfs") or {}).items()},
        Ulimits={
            limit["Name"]: f"{limit['Name']}={limit['Soft']}:{limit['Hard']}" for limit in host.get("Ulimits") or ()
        },
        Sysctls={name: f"{name}={value}" for name, value in (host.get("Sysctls") or {}).items()},
        SecurityOpt=[*map(_switch, host.get("SecurityOpt") or ())],
        CapAdd=_capabilities(host.get("CapAdd") or ()),
        CapDrop=_capabilities(host.get("CapDrop") or ()),
        **_devices(host),
    )
    if "BoundingCaps" in record and not record["BoundingCaps"]:
        fields["CapDrop"] = ["ALL"]
    implied = {  # true for each field to leave out
        "Hostname": fields.get("Hostname") in ("ID", socket.gethostname()),
        "IpcMode": fields.get("IpcMode") in _PRIVATE_IPC,
        "MemorySwap": fields.get("MemorySwap") == 2 * (fields.get("Memory") or 0),
        "MemorySwappiness": fields.get("MemorySwappiness") == -1,
        "CpuQuota": fields["NanoCpus"],
        "CpuPeriod": fields["NanoCpus"],
    }
    return {name: value for name, value in fields.items() if not implied.get(name)}


def _capabilities(names: Collection[str]) -> list[str]:
    return [re.sub("^CAP_", "", name.upper()) for name in names]


def _variables(record: Inspection) -> dict[str, str]:
    """Return the container's variables, without those that the engine adds when it starts a container."""
    added = {"HOSTNAME", "TERM"}
    podman_command = record["Config"].get("CreateCommand")
    if podman_command and not re.search(r"\bHOME=", " ".join(podman_command)):
        added.add("HOME")
    return {name: f"{name}={value}" for name, value in environment(record).items() if name not in added}


def _devices(host: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the fields `Devices` and `DeviceRequests`, as the values of --device and of --gpus."""
    requests = host.get("DeviceRequests") or ()
    nodes = [
        f"{node['PathOnHost']}:{node['PathInContainer']}:{node['CgroupPermissions']}"
        for node in host.get("Devices") or ()
    ]
    cdi = [name for request in requests if request["Driver"] == "cdi" for name in request["DeviceIDs"]]
    gpus = [gpus_option(request) for request in requests if request["Driver"] != "cdi"]
    return {"Devices": [*nodes, *cdi], "DeviceRequests": gpus}


def _rows(field: str, value: Any) -> Rows:
    """Yield a row for each item of a field that isn't empty. A single value is one item without a name."""
    if isinstance(value, dict):
        items = value
    elif isinstance(value, list):
        items = {_text(element): element for element in value}
    else:
        items = {"": value}
    for item, item_value in items.items():
        if item_value:
            yield (OPTIONS.get(field, field), item), _text(item_value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _networks(record: Inspection) -> Rows:
    """Yield a row for each network that the container is in, and for its settings there."""
    mode = record["HostConfig"]["NetworkMode"]
    joined = record["NetworkSettings"].get("Networks") or {}
    names = list(joined) if joined and mode not in ("host", "none") else [mode]
    for name in names:
        usual = "bridge" if name in ("default", "podman") else name
        yield ("--network", usual), usual
    automatic = {"ID", record["Name"].lstrip("/"), record["Config"].get("Hostname")}
    for network in joined.values():
        fields = {**network, "Aliases": sorted(set(network.get("Aliases") or ()) - automatic)}
        for field in fields.keys() - _NO_SETTINGS - {"MacAddress"}:
            yield from _rows(field, fields[field])


def _ports(record: Inspection) -> Rows:
    """Yield a row for each published port."""
    for inner, bindings in (record["HostConfig"].get("PortBindings") or {}).items():
        for binding in bindings or ():
            address = binding.get("HostIp") or "0.0.0.0"
            address = f"[{address}]" if ":" in address else address
            published = f"{address}:{binding['HostPort']}:{inner.replace('/tcp', '')}"
            yield ("--publish", published), published


def _mounts(record: Inspection) -> Rows:
    """Yield a row for each mount, and for any field of a mount that we don't know."""
    for mount in record["Mounts"]:
        given = [*(mount.get("Options") or ()), mount.get("Propagation")]
        flags = ["rw" if mount["RW"] else "ro", *(flag for flag in _MOUNT_FLAGS if flag in given)]
        path = mount["Destination"]
        source = mount.get("Name") or mount.get("Source")
        if mount["Type"] == "tmpfs":
            yield ("--tmpfs", path), path
        else:
            yield ("--volume", path), f"{source}:{path}:{','.join(flags)}"
    for mount in (*record["Mounts"], *(record["HostConfig"].get("Mounts") or ())):
        for field in mount.keys() - _KNOWN_MOUNT_FIELDS - {"Options", "Propagation"}:
            yield from _rows(field, {mount.get("Destination") or mount["Target"]: mount[field]})


def _options(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each long option and its value from podman's command line, between `run` or `create` and the image."""
    words = config["CreateCommand"]
    server = config.get("Cmd") or []
    verb_index = next((index for index, word in enumerate(words) if word in ("run", "create")), len(words))
    words_after_image = len(server) if server and words[-len(server) :] == server else 0
    given = words[verb_index + 1 : -1 - words_after_image]
    for word, following in zip(given, [*given[1:], "-"]):
        option, equals, value = word.partition("=")
        if not equals:
            value = "true" if following.startswith("-") else following
        if option.startswith("--") or option in _SHORT:
            yield _SHORT.get(option, option), value


def _command_line(config: Mapping[str, Any], mounted: Collection[str]) -> Rows:
    """Yield the rows that podman's record lacks, from the command line that created the container.

    The record omits some kinds of mount, such as overlays. `mounted` holds the paths of the mounts that it does show.
    """
    for option, value in _options(config):
        if option in ("--volume", "--mount"):
            pattern = r":(/[^:]*)" if option == "--volume" else r"(?:dst|destination|target)=([^,]*)"
            target = re.search(pattern, value)
            if target and os.path.normpath(target[1]) not in mounted:
                yield ("--mount", target[1]), f"{option}={value}"
        elif option in ("--sysctl", "--ulimit"):
            yield (option, value.partition("=")[0]), value
        elif option == "--ipc":
            yield from _rows("IpcMode", "" if value in _PRIVATE_IPC else value)
        elif option not in _PODMAN_SHOWS:
            yield from _rows(option, [_switch(value)])


def _switch(text: str) -> str:
    """Return a switch without its value `true`, so that `no-new-privileges:true` is `no-new-privileges`."""
    return re.sub(r"[:=]true$", "", text)
