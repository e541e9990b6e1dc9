# The krew manifest. `make dist` writes it to dist/gputop.yaml with the version, address and checksum filled in.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: gputop
spec:
  version: v$version
  shortDescription: Show which jobs hold GPUs and whether they work
  description: |
    Lists training jobs with their requested and allocated GPUs, duty cycle
    and memory, from the Kubernetes API and Prometheus. It points out idle and
    hung jobs, stragglers and failing GPUs, live or as a check for CI.
  caveats: |
    This plugin needs Python 3.11 or newer. On first use it installs its
    Python libraries into ~/.cache/kubectl-gputop with pip.

    For tab completion, link kubectl_complete-gputop into your PATH:
      ln -s ~/.krew/store/gputop/v$version/kubectl_complete-gputop ~/.krew/bin/
  platforms:
    - selector:
        matchExpressions:
          - {key: os, operator: In, values: [linux, darwin]}
      uri: $uri
      sha256: $sha256
      bin: kubectl-gputop
