PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint torchrun lab scorecard bench schema picture dist

demo: $(READY) ## The job table of a simulated cluster
	@$(BIN)/kubectl-gputop job -A --demo

test: $(READY) ## All tests; the first run downloads etcd, Kubernetes and Prometheus
	$(BIN)/python -m lab.tools
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

torchrun: $(READY) ## Tests why --stacks on a real torchrun; TORCH is a Python that has PyTorch
	GPUTOP_TORCH_PYTHON=$(TORCH) $(BIN)/pytest -q -rs tests/e2e/test_stacks.py -k torchrun

lab: $(READY) ## A real control plane and Prometheus with simulated GPUs, until Ctrl-C; ARGS='--traces FOLDER' replays real runs
	@$(BIN)/python -m lab $(ARGS)

scorecard: $(READY) ## The faults found and the false alarms in recorded runs; ARGS is their folder
	@$(BIN)/python -m lab.scorecard $(ARGS)

bench: $(READY) ## Timings on a cluster of 1,000 nodes
	$(BIN)/python -m benchmarks $(ARGS)

schema: $(READY) ## Generates the JSON Schema from the output types
	$(BIN)/python -m kubectl_gputop.render.schema > kubectl_gputop/schema.json

picture: $(READY) ## Redraws the README's pictures from the live screen
	$(BIN)/python -m lab.picture

dist: $(READY) ## The wheel, the krew archive and its manifest; URL is where the archive will be published
	$(BIN)/python -m release --url "$(URL)"

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@
