"""A stand-in for HAProxy's admin socket, with one backend and no sessions."""

import csv
import io

FLAGS = {"ready": 0, "maint": 0x01, "drain": 0x08}


class SimulatedHAProxy:
    """`ports` are the servers' by name, and `listens` tells whether a check of a port would pass."""

    def __init__(self, ports, listens):
        self.ports, self.listens = ports, listens
        self.states = dict.fromkeys(ports, "ready")
        self.weights = dict.fromkeys(ports, 1)

    def answer(self, command):
        words = command.split()
        if words[:2] == ["set", "server"]:
            name = words[2].partition("/")[2]
            if words[3] == "state":
                self.states[name] = words[4]
            else:
                self.weights[name] = int(words[4])
            return ""
        if words[:2] == ["show", "stat"]:
            return self._stats()
        if words[:3] == ["show", "servers", "state"]:
            rows = [f"pool {name} {FLAGS[self.states[name]]} - 127.0.0.1 {port}" for name, port in self.ports.items()]
            return "\n".join(["1", "# be_name srv_name srv_admin_state srv_fqdn srv_addr srv_port", *rows])
        return {"cli": "admin", "info": "Uptime_sec: 99999", "env": "Variable not found"}[words[1]]

    def _stats(self):
        rows = [self._row(name) for name in self.ports]
        text = io.StringIO()
        writer = csv.DictWriter(text, rows[0])
        writer.writeheader()
        writer.writerows(rows)
        return f"# {text.getvalue()}"

    def _row(self, name):
        healthy = self.listens(self.ports[name])
        checked = "UP" if healthy else "DOWN"
        return {
            "pxname": "pool",
            "svname": name,
            "addr": f"127.0.0.1:{self.ports[name]}",
            "status": checked if self.states[name] == "ready" else self.states[name].upper(),
            "weight": self.weights[name],
            "uweight": self.weights[name],
            "check_health": 3 if healthy else 0,
            "check_rise": 2,
            "check_fall": 2,
            "check_desc": "",
            "mode": "http",
            **dict.fromkeys(("bck", "scur", "qcur", "stot", "hrsp_5xx", "hrsp_4xx", "eresp", "econ", "wredis"), 0),
        }
