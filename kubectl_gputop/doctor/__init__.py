"""The steps of `doctor`, from the kubeconfig to a pod's sample. Unlike a command, they probe the servers directly."""
