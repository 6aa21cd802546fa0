PYTHON ?= python3

.PHONY: demo test lint benchmarks

demo: .venv-demo/installed
	.venv-demo/bin/visionops detect examples/pedestrians.jpg --draw build/demo --overwrite
	@echo "Drawn in build/demo/pedestrians.jpg"

test: .venv/installed
	.venv/bin/pytest --numprocesses 2

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

benchmarks: .venv/installed
	.venv/bin/python -m benchmarks

.venv-demo/installed: setup.cfg
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	touch $@

# The CUDA 12 extra brings the simulator and the PTX compiler, which need no GPU.
.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable ".[test,cuda12]"
	touch $@
