---
argument_specs:
  main:
    short_description: Roll a Deployment to a baked image, and prove each pod
    description: >-
      Lets one pod go first, compares its answers with an old pod's, and sends the Deployment back if any pod fails.
      It can instead write the change as a patch for Kustomize.
    options:
      bi100_kubernetes_deployment:
        type: str
        description: The name of an existing Deployment.
      bi100_kubernetes_image:
        type: str
        description: A baked image, by the name under which the cluster's nodes get it.
      bi100_kubernetes_namespace:
        type: str
        description: By default, that of the kubeconfig's context.
      bi100_kubernetes_container:
        type: str
        description: The server's container. By default the only one, or else the only one whose name or command has C(vllm).
      bi100_kubernetes_kubectl:
        type: path
        default: kubectl
        description: The client, on the controller.
      bi100_kubernetes_kubeconfig:
        type: path
        description: By default the one that C(kubectl) finds, as through C(KUBECONFIG).
      bi100_kubernetes_context:
        type: str
        description: By default, the kubeconfig's current one.
      bi100_kubernetes_runtime_dir:
        type: str
        description: >-
          A folder on each node in which pods keep their verdicts, so that a kernel that hung isn't tried again. Without
          it, every pod probes afresh.
      bi100_kubernetes_settle:
        type: float
        default: 10
        description: Seconds for which a stopping pod still takes requests, until Services and ingresses have dropped it.
      bi100_kubernetes_proof_timeout:
        type: float
        default: 1800
        description: Seconds that a pod gets for its probe and its gate, beside C(bi100_load_timeout).
      bi100_kubernetes_schedule_timeout:
        type: float
        description: >-
          Seconds for which a new pod may find no node, or be denied by a quota, while no other pod is starting or
          stopping. By default 600, but a strategy that needs spare cards fails at once in a full cluster. Set it if the
          cluster adds nodes on demand.
      bi100_kubernetes_uninstall:
        type: bool
        default: false
        description: Take the collection's fields out of the Deployment, and give it back the image, command, probes and hook that it had.
      bi100_kubernetes_manifest:
        type: path
        description: For C(bi100_kubernetes_patch_file), a YAML or JSON file on the controller that has the Deployment.
      bi100_kubernetes_patch_file:
        type: path
        description: Write the change to this file as a patch for Kustomize, and touch no cluster.
