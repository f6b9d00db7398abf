PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
TOOLS := .tools
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

INTERP_LABEL_STUDIO_BIN ?= $(TOOLS)/label-studio/bin/label-studio
INTERP_MINIO_BIN ?= $(or $(shell command -v minio),$(TOOLS)/minio/bin/minio)
INTERP_OPS_BIN ?= $(TOOLS)/ops/bin
LABEL_STUDIO_PINS := infra/label_studio_requirements.txt
PROGRAMS := $(INTERP_LABEL_STUDIO_BIN) $(INTERP_MINIO_BIN) $(INTERP_OPS_BIN)
WITH_PROGRAMS := INTERP_LABEL_STUDIO_BIN="$(abspath $(INTERP_LABEL_STUDIO_BIN))" \
	INTERP_MINIO_BIN="$(abspath $(INTERP_MINIO_BIN))" INTERP_OPS_BIN="$(abspath $(INTERP_OPS_BIN))"
PYTEST := $(WITH_PROGRAMS) $(BIN)/pytest

.PHONY: setup demo test faults faults-long images lint bench gpu label-studio-pins

setup: .venv/.development

demo: .venv/.product
	@$(BIN)/interp demo

test: .venv/.development $(PROGRAMS)
	$(PYTEST) --numprocesses 2 --dist loadgroup $(ARGS)

faults: .venv/.development $(PROGRAMS)
	$(PYTEST) tests/ops -m "faults and not long" $(ARGS)

faults-long: .venv/.development $(PROGRAMS)
	$(PYTEST) tests/ops -m faults $(ARGS)

# BASE_IMAGE and CPU_TORCH_INDEX are passed on to the Dockerfile.
CONTAINER_ENGINE ?= $(shell docker info >/dev/null 2>&1 && echo docker || echo buildah)
images: .venv/.development $(INTERP_MINIO_BIN) $(INTERP_OPS_BIN)
	CI=true CONTAINER_ENGINE=$(CONTAINER_ENGINE) $(PYTEST) tests/ops -m images --capture=no $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.development $(PROGRAMS)
	$(WITH_PROGRAMS) $(BIN)/python -m benchmarks.speed $(ARGS)

# Uses the machine's own Python, so that a GPU machine needs none of the services' packages.
gpu: PYTHON = python3
gpu:
	$(PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no GPU.')"
	$(PYTHON) -m pytest --noconftest tests/gpu
	$(PYTHON) -m benchmarks.core $(ARGS)

# The numpy that Label Studio's OpenCV declares has no wheel for Python 3.14.
label-studio-pins: .venv/.product
	mkdir -p $(TOOLS) && echo 'numpy>=2.3' > $(TOOLS)/overrides.txt
	echo label-studio | $(BIN)/uv pip compile - --quiet --upgrade --no-annotate --no-header \
		--python-version 3.14 --overrides $(TOOLS)/overrides.txt --output-file $(LABEL_STUDIO_PINS)

.venv/.product: pyproject.toml constraints.txt
	@echo "Installing into .venv; torch makes this take a few minutes."
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	@touch $@

.venv/.development: .venv/.product
	$(PIP) --editable '.[dev]'
	@touch $@

$(TOOLS)/label-studio/bin/label-studio: $(LABEL_STUDIO_PINS) | .venv/.product
	$(BIN)/python -m infra.label_studio_env $(TOOLS)/label-studio
	@touch $@

# Without MinIO the tests that need it skip and say so; under CI=true they fail.
$(TOOLS)/minio/bin/minio:
	-micromamba create --quiet --yes --channel conda-forge \
		--prefix "$(CURDIR)/$(TOOLS)/minio" minio-server

$(TOOLS)/ops/bin:
	-micromamba create --quiet --yes --channel conda-forge \
		--prefix "$(CURDIR)/$(TOOLS)/ops" postgresql=18 docker-compose caddy
