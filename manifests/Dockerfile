# From the root of the repository: docker build -f manifests/Dockerfile -t kubectl-gputop:local .
FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE /source/
COPY kubectl_gputop /source/kubectl_gputop
RUN pip install --no-cache-dir /source && rm -rf /source
USER 65532:65532
ENTRYPOINT ["kubectl-gputop"]
CMD ["check", "--all-namespaces"]
