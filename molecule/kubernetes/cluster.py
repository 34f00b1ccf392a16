"""Holds a cluster from the scenario's `create` to its `destroy`: `up` or `down`, with BI100_LAB as its folder.

It bakes the images, and starts a site's Deployment of two unpatched servers. A second Deployment, of four pods that
only hold cards, fills the node. While the file `loading` exists, clients ask the first one's Service. When that file
goes, they write `tally.json`.
"""

import json
import os
import shutil
import sys
import time
from dataclasses import asdict
from pathlib import Path

import yaml

from lab import containers, holder, image, kubernetes
from lab.load import load
from tests.support.fleet import PREFILL_ONLY
from tests.support.playbook import ROOT, play

FOLDER = Path(os.environ["BI100_LAB"])
PORT = 30080
GOOD, WRONG, CRASHING, IDLING = (f"localhost/bi100-lab:{name}" for name in ("good", "wrong", "crashing", "idling"))
RELEASES = ROOT / "tests/support/releases"


def write(name: str, document: object) -> Path:
    (FOLDER / "draft").write_text(json.dumps(document, default=str))
    return (FOLDER / "draft").replace(FOLDER / name)


def bake(engine: containers.Engine) -> None:
    common = {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "bi100_container_engine": engine.client(FOLDER),
        "bi100_bake_base": image.NAME,
        "bi100_prefill_policy": "fallback",
        "bi100_prefill_kernels": ["safe"],
        "bi100_patches": PREFILL_ONLY,
    }
    shutil.copytree(RELEASES / "all_wrong", FOLDER / "patches/all_wrong")
    wrong = {"bi100_bake_tag": WRONG, "bi100_patch_dirs": [FOLDER / "patches"]}
    hosts = {
        name: {**common, **own, "bi100_state_dir": FOLDER / name}
        for name, own in (("good", {"bi100_bake_tag": GOOD}), ("wrong", wrong))
    }
    play("bake", write("bake.json", {"inference": {"hosts": hosts}})).passed()
    without_torch = "--change=ENV PYTHONPATH=/" + engine.image_environment["PYTHONPATH"].split(":")[0].strip("/")
    engine.run("commit", without_torch, engine.run("create", GOOD, "true").strip(), CRASHING)
    idling = engine.run("create", image.NAME, "true").strip()
    engine.run("cp", kubernetes.STAND_IN_PROGRAM, f"{idling}:/usr/local/bin/bi100")
    engine.run("commit", idling, IDLING)


def documented_rules() -> list[dict]:
    blocks = (ROOT / "docs/kubernetes.md").read_text().split("```")
    return yaml.safe_load(next(each for each in blocks if "\nrules:" in each).removeprefix("yaml"))["rules"]


def hold() -> None:
    with containers.podman() as engine:
        bake(engine)
        with kubernetes.cluster(engine, cards=6) as cluster:
            (FOLDER / "shared").mkdir()
            idlers = kubernetes.idlers("idlers", 4, FOLDER / "shared")
            write("idlers.json", idlers)
            cluster.apply(idlers, *kubernetes.site("llm", PORT, lifecycle={"preStop": {"sleep": {"seconds": 5}}}))
            cluster.kubectl("rollout", "status", "deployment", "--timeout=600s")
            settings = {
                "bi100_kubernetes_kubectl": cluster.client,
                "bi100_kubernetes_kubeconfig": cluster.operator(*documented_rules()),
                "bi100_kubernetes_deployment": "llm",
                "bi100_kubernetes_image": GOOD,
                "bi100_report_dir": FOLDER / "reports",
            }
            write("settings.json", settings)
            while cluster.alive():
                if (FOLDER / "loading").exists():
                    streams = load(PORT, clients=1, tokens=32, pause=0.5)
                    pooled = load(PORT, clients=4, tokens=4, pause=2, stream=False)  # these keep their connections
                    with cluster.entered(), streams as streamed, pooled as answered:
                        while cluster.alive() and (FOLDER / "loading").exists():
                            time.sleep(0.2)
                    write("tally.json", [asdict(streamed), asdict(answered)])
                time.sleep(0.2)


if __name__ == "__main__":
    holder.main(FOLDER, hold, "settings.json", kubernetes.why_not)
