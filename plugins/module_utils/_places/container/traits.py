"""A container's `inspect` record as a flat table that can be compared with another's. Nothing here touches a disk.

Every field is in the table unless it is named below as no setting. A field that we know goes by its option of
`create`, and any other by its own name.
"""

from __future__ import annotations

import json
import os
import re
import socket
from itertools import chain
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
_NO_SETTINGS = {
    # What it is, and how it has run.
    *("Id", "Name", "Created", "State", "RestartCount", "ExecIDs", "GraphDriver", "Image", "ImageName", "ImageDigest"),
    *("ResolvConfPath", "HostnamePath", "HostsPath", "LogPath", "OCIConfigPath", "ContainerIDFile", "NetworkDisabled"),
    *("NetworkID", "EndpointID", "Gateway", "IPAddress", "IPPrefixLen", "IPv6Gateway", "GlobalIPv6Address"),
    *("GlobalIPv6PrefixLen", "DNSNames", "ProcessLabel", "MountLabel"),
    # The terminal of whoever started it.
    *("AttachStdin", "AttachStdout", "AttachStderr", "Tty", "OpenStdin", "StdinOnce", "ConsoleSize"),
    # What a rollout decides.
    *("Path", "Args", "Cmd", "Entrypoint", "ArgsEscaped", "RestartPolicy", "AutoRemove"),
    # What other rows say too.
    *("Config", "HostConfig", "NetworkSettings", "Mounts", "Binds", "Volumes", "VolumesFrom", "ExposedPorts"),
    *("NetworkMode", "PortBindings", "EffectiveCaps", "BoundingCaps", "AppArmorProfile", "OCIRuntime", "CreateCommand"),
}
_ENGINES_OWN = ("io.podman.", "io.kubernetes.cri-o.", "io.container.manager", "org.opencontainers.image.stopSignal")
_OF_A_MOUNT = {"Type", "Name", "Source", "Destination", "Target", "Driver", "Mode", "RW", "ReadOnly"}
_OWN_IPC = ("private", "shareable")
_MOUNT_FLAGS = ("noexec", "nosuid", "nodev", "shared", "rshared", "slave", "rslave")
# podman's record lacks these or mixes its own into them, so they are read from its command line, as unknown ones are.
_PODMAN_HIDES = {"--sysctl", "--device", "--gpus", "--ip", "--ulimit", "--ipc", "--userns", "--security-opt"}
_SHORT = {"-v": "--volume", "-P": "--publish-all"}
_PODMAN_SHOWS = {
    *set(OPTIONS.values()) - _PODMAN_HIDES,
    *("--name", "--detach", "--rm", "--replace", "--restart", "--pull", "--quiet", "--cidfile", "--tty"),
    *("--interactive", "--entrypoint", "--env-file", "--network", "--net", "--publish", "--expose"),
    *("--volumes-from", "--health-interval", "--health-retries", "--health-timeout", "--no-healthcheck"),
}


def of(container: Inspection) -> Traits:
    """Return its settings, without what only tells it from another container that was created alike."""
    record = json.loads(json.dumps(container).replace(container["Id"][:12], "ID").replace(container["Id"][12:], ""))
    fields = _fields(record)
    rows = dict(chain(*(_rows(name, value) for name, value in fields.items() if name not in _NO_SETTINGS)))
    rows.update(chain(_networks(record), _ports(record), _mounts(record)))
    if record["Config"].get("CreateCommand"):
        mounted = {item for option, item in rows if option in ("--volume", "--tmpfs")}
        rows = {trait: value for trait, value in rows.items() if trait[0] not in _PODMAN_HIDES}
        rows.update(_command_line(record["Config"], mounted))
    return rows


def _fields(record: Inspection) -> dict[str, Any]:
    """Return the fields of every level, with one spelling for what the engines spell in several ways."""
    host, config = record["HostConfig"], record["Config"]
    fields = {**record, **config, **host}
    log, user = host.get("LogConfig") or {}, config.get("User") or ""
    fields.update(
        User="" if user.partition(":")[0] in ("0", "root") else user,
        WorkingDir=config.get("WorkingDir") or "/",
        Runtime=record.get("OCIRuntime") or host.get("Runtime"),
        Env=_variables(record),
        Labels={name: value or "''" for name, value in (config.get("Labels") or {}).items()},
        Annotations={k: v for k, v in (fields.get("Annotations") or {}).items() if not k.startswith(_ENGINES_OWN)},
        LogDriver=log.get("Type"),
        LogConfig={**{name: log[name] for name in log.keys() - {"Type", "Config"}}, **(log.get("Config") or {})},
        NanoCpus=(host.get("NanoCpus") or 0) / 1e9,
        Tmpfs={path: f"{path}:{flags}".rstrip(":") for path, flags in (host.get("Tmpfs") or {}).items()},
        Ulimits={each["Name"]: f"{each['Name']}={each['Soft']}:{each['Hard']}" for each in host.get("Ulimits") or ()},
        Sysctls={name: f"{name}={value}" for name, value in (host.get("Sysctls") or {}).items()},
        SecurityOpt=[*map(_switch, host.get("SecurityOpt") or ())],
        **{name: [re.sub("^CAP_", "", cap.upper()) for cap in host.get(name) or ()] for name in ("CapAdd", "CapDrop")},
        **_devices(host),
    )
    if "BoundingCaps" in record and not record["BoundingCaps"]:
        fields["CapDrop"] = ["ALL"]
    implied = {
        "Hostname": fields.get("Hostname") in ("ID", socket.gethostname()),
        "IpcMode": fields.get("IpcMode") in _OWN_IPC,
        "MemorySwap": fields.get("MemorySwap") == 2 * (fields.get("Memory") or 0),
        "MemorySwappiness": fields.get("MemorySwappiness") == -1,
        "CpuQuota": fields["NanoCpus"],
        "CpuPeriod": fields["NanoCpus"],
    }
    return {name: value for name, value in fields.items() if not implied.get(name)}


def _variables(record: Inspection) -> dict[str, str]:
    """podman adds HOME and HOSTNAME when it starts a container."""
    created = " ".join(record["Config"].get("CreateCommand") or ["HOME="])
    added = {"HOSTNAME", "TERM", *([] if re.search(r"\bHOME=", created) else ["HOME"])}
    return {name: f"{name}={value}" for name, value in environment(record).items() if name not in added}


def _devices(host: Mapping[str, Any]) -> dict[str, list[str]]:
    requests = host.get("DeviceRequests") or ()
    nodes = [
        f"{each['PathOnHost']}:{each['PathInContainer']}:{each['CgroupPermissions']}"
        for each in host.get("Devices") or ()
    ]
    cdi = [name for each in requests if each["Driver"] == "cdi" for name in each["DeviceIDs"]]
    gpus = [gpus_option(each) for each in requests if each["Driver"] != "cdi"]
    return {"Devices": [*nodes, *cdi], "DeviceRequests": gpus}


def _rows(field: str, value: Any) -> Rows:
    if isinstance(value, dict):
        items = value
    elif isinstance(value, list):
        items = {_text(each): each for each in value}
    else:
        items = {"": value}
    for item, each in items.items():
        if each:
            yield (OPTIONS.get(field, field), item), _text(each)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _networks(record: Inspection) -> Rows:
    mode, joined = record["HostConfig"]["NetworkMode"], record["NetworkSettings"].get("Networks") or {}
    for name in joined if joined and mode not in ("host", "none") else [mode]:
        usual = "bridge" if name in ("default", "podman") else name
        yield ("--network", usual), usual
    automatic = {"ID", record["Name"].lstrip("/"), record["Config"].get("Hostname")}
    for network in joined.values():
        fields = {**network, "Aliases": sorted(set(network.get("Aliases") or ()) - automatic)}
        for field in fields.keys() - _NO_SETTINGS - {"MacAddress"}:
            yield from _rows(field, fields[field])


def _ports(record: Inspection) -> Rows:
    for inner, bindings in (record["HostConfig"].get("PortBindings") or {}).items():
        for binding in bindings or ():
            address = binding.get("HostIp") or "0.0.0.0"
            address = f"[{address}]" if ":" in address else address
            published = f"{address}:{binding['HostPort']}:{inner.replace('/tcp', '')}"
            yield ("--publish", published), published


def _mounts(record: Inspection) -> Rows:
    for mount in record["Mounts"]:
        given = [*(mount.get("Options") or ()), mount.get("Propagation")]
        flags = ["rw" if mount["RW"] else "ro", *(flag for flag in _MOUNT_FLAGS if flag in given)]
        path, source = mount["Destination"], mount.get("Name") or mount.get("Source")
        if mount["Type"] == "tmpfs":
            yield ("--tmpfs", path), path
        else:
            yield ("--volume", path), f"{source}:{path}:{','.join(flags)}"
    for mount in (*record["Mounts"], *(record["HostConfig"].get("Mounts") or ())):
        for field in mount.keys() - _OF_A_MOUNT - {"Options", "Propagation"}:
            yield from _rows(field, {mount.get("Destination") or mount["Target"]: mount[field]})


def _options(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The long options between podman's verb and the image, each with its value."""
    words, server = config["CreateCommand"], config.get("Cmd") or []
    verb = next((at for at, word in enumerate(words) if word in ("run", "create")), len(words))
    after_image = len(server) if server and words[-len(server) :] == server else 0
    given = words[verb + 1 : -1 - after_image]
    for word, following in zip(given, [*given[1:], "-"]):
        option, equals, value = word.partition("=")
        if not equals:
            value = "true" if following.startswith("-") else following
        if option.startswith("--") or option in _SHORT:
            yield _SHORT.get(option, option), value


def _command_line(config: Mapping[str, Any], mounted: Collection[str]) -> Rows:
    """What only podman's command line shows. Its record lacks some kinds of mount, such as overlays."""
    for option, value in _options(config):
        if option in ("--volume", "--mount"):
            target = re.search(r":(/[^:]*)" if option == "--volume" else r"(?:dst|destination|target)=([^,]*)", value)
            if target and os.path.normpath(target[1]) not in mounted:
                yield ("--mount", target[1]), f"{option}={value}"
        elif option in ("--sysctl", "--ulimit"):
            yield (option, value.partition("=")[0]), value
        elif option == "--ipc":
            yield from _rows("IpcMode", "" if value in _OWN_IPC else value)
        elif option not in _PODMAN_SHOWS:
            yield from _rows(option, [_switch(value)])


def _switch(text: str) -> str:
    """`no-new-privileges:true` is `no-new-privileges`."""
    return re.sub(r"[:=]true$", "", text)
