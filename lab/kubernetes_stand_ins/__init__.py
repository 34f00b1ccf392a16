"""Stand-ins for a node's kubelet and kube-proxy. The containers, probes and stop hooks that they run are real."""
