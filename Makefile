PYTHON ?= python3

.PHONY: demo test quick-test lint benchmarks fuzz sanitize notebooks test-arm test-cards

demo: .venv-demo/installed
	.venv-demo/bin/visionops detect examples/pedestrians.jpg --draw build/demo --overwrite
	@echo "Drawn in build/demo/pedestrians.jpg"

test: .venv/installed
	.venv/bin/pytest --numprocesses 2

quick-test: .venv/installed
	.venv/bin/pytest --numprocesses 2 -m "not slow"

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

fuzz: .venv/installed
	.venv/bin/python -m tests.helpers.fuzz 100000

# These need a GPU and the CUDA toolkit. The cases are those at awkward sizes around each tile's edge.
sanitize: .venv/installed
	for tool in memcheck racecheck initcheck; do \
		compute-sanitizer --tool $$tool --error-exitcode 1 .venv/bin/pytest -q -n 5 -m "cuda and boundscheck" || exit 1; \
	done

# It needs Debian 12 with qemu-user, and on two cores well over an hour, since the compiler is emulated too.
# The manual's examples need torch, and the repeats run in the CUDA simulator, where qemu ran out of memory.
test-arm: build/arm/python
	build/arm/python -m pytest --numprocesses 2 -m "not slow and not cuda" \
		--ignore tests/test_docs.py --ignore tests/ops/dispatch/test_repeats.py
	build/arm/python -m pytest tests/cpu/test_arm_code.py
	build/arm/python -m visionops detect examples/pedestrians.jpg --draw build/demo-arm --overwrite

# It needs no GPU.
test-cards: .venv/installed
	for architecture in 50 61 75 87 120; do \
		NUMBA_ENABLE_CUDASIM=0 .venv/bin/python -m tests.helpers.assemble_kernels $$architecture || exit 1; \
	done

benchmarks: .venv/installed
	.venv/bin/python -m benchmarks

notebooks: .venv/installed
	.venv/bin/python scripts/run_notebooks.py

build/arm/python: setup.cfg scripts/arm_python.sh
	scripts/arm_python.sh build/arm

.venv-demo/installed: setup.cfg
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	touch $@

# The CUDA 12 extra brings the simulator and the PTX compiler, which need no GPU.
# trackers asks for opencv-python, which would overwrite the OpenCV 4 that the tests compare with. The rest of what it
# needs is installed by then.
.venv/installed: setup.cfg Makefile
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable ".[test,cuda12]"
	.venv/bin/pip install --quiet --no-deps "trackers>=2.6,<3"
	touch $@
