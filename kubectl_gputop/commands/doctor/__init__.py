"""`doctor`: tries each step from the kubeconfig to a pod's sample, and says how to fix the one that fails."""
