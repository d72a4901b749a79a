PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

# What `make test` leaves out, since each needs more than Python.
NEEDS_MORE := broker or s3 or cluster or promtool or otlp or browser or model or sandbox or container or server or harbor or install or long

.PHONY: agents mini-swe-agent run gpu test test-all lint proto pins seeds conformance replicas parsers bench soak faults simulate pods images helm-test surface reference pictures gain unlabelled retention banking77 gsm8k peers

## Fine-tune a small real model on 300 tickets, and score it before and after.
run: $(VENV)/.installed
	@$(BIN)/massloop run examples/tickets

## Set up a machine with NVIDIA GPUs: the trainer and its kernels, and vLLM where `serve model` finds it.
gpu: $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable ".[gpu]"
	test -x $(VENV)/vllm/bin/pip || $(PYTHON) -m venv $(VENV)/vllm
	$(VENV)/vllm/bin/pip install --editable ".[vllm]"
	@# It comes only as source, and PyTorch's own convolution stands in for it.
	command -v nvcc && $(BIN)/pip install --no-build-isolation causal-conv1d || echo "Going without causal-conv1d."
	@echo "Ready. Next: source $(BIN)/activate"

## The tests that need only Python.
test: $(VENV)/.installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not ($(NEEDS_MORE))"
	@echo "Left out: tests of Kafka, S3, Kubernetes, alerts, traces, the browser, sandboxes, a real model,"
	@echo "Harbor's validator and installation (make test-all, which .ci/run sets up), and of real"
	@echo "model servers (make conformance, make replicas, make parsers), agents, pods and images (make agents, make pods, make images)."

## The tests that `make test` leaves out, but for a real model server's.
test-all: $(VENV)/.installed
	@# By default the files with fewest tests go last, and those are the longest.
	$(BIN)/pytest -q --durations=10 -n 2 --dist loadfile --no-loadscope-reorder -m "($(NEEDS_MORE)) and not (server or long)"

lint: $(VENV)/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	proto/compare
	$(BIN)/buf format --diff --exit-code
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && proto/generate "$$fresh" && \
	  diff -r -x __pycache__ "$$fresh/massloop/v1" libs/massloop/v1 || \
	  { echo "The stubs are out of date: run make proto"; exit 1; }

proto: $(VENV)/.installed
	proto/generate libs

## Generate docs/reference.md from the commands' help, docstrings and proto/.
reference: $(VENV)/.installed
	$(BIN)/python -m tools.reference

## Take the manual's pictures from a run, with Chromium: make pictures FROM=.massloop RUN=last
pictures: $(VENV)/.installed
	$(BIN)/python -m tools.pictures "$(or $(FROM),.massloop)" --run $(or $(RUN),last) --to $(or $(TO),docs/pictures)

## Record the names that the docs show. It refuses a removal that CHANGELOG.md does not name.
surface: $(VENV)/.installed
	proto/compare --record
	$(BIN)/python -m tests.compatibility.surface

## Pin what is installed. torch is pinned without its build, so that each platform takes its own.
pins: $(VENV)/.installed
	$(BIN)/pip list --format=freeze --exclude massloop --exclude pip --exclude setuptools \
	  | sed 's/+cpu$$//' | grep -viE '^(nvidia|cuda|triton)' > constraints.txt

## The demo project on five seeds, with its time, its memory and what the gates cost.
seeds: $(VENV)/.installed
	$(BIN)/python -m benchmarks.demo

## Self-supervision on two public tasks, with its controls, in about four hours of one core: make unlabelled DATA=FOLDER
unlabelled: $(VENV)/.installed
	$(BIN)/python -m benchmarks.unlabelled build/unlabelled "$(or $(DATA),$(error Name the folder of the data: make $@ DATA=FOLDER))"
	$(BIN)/python -m benchmarks.unlabelled.marked_solutions build/unlabelled "$(DATA)"
	$(BIN)/python -m benchmarks.unlabelled.table build/unlabelled

## Two generations on a suite of file tasks, measured on 65 test tasks: make gain SEED=2 VARIANT=no-search
gain: VARIANT ?= whole
gain: SEED ?= 1
gain: $(VENV)/.installed
	$(BIN)/python -m benchmarks.gain build/$(VARIANT)-$(SEED) $(SEED) --variant $(VARIANT)

## What training forgets, with rehearsal and without, on three seeds: make retention SEED=4
retention: $(VENV)/.installed
	$(BIN)/python -m benchmarks.retention build/retention $(or $(SEED),1 2 3)

## A public list through a real model, then replayed and audited: make banking77 DATA=FOLDER
banking77 gsm8k: $(VENV)/.installed
	$(BIN)/python -m benchmarks.public_lists $@ "$(or $(DATA),$(error Name the folder of its files: make $@ DATA=FOLDER))"

## Search beside gepa and DSPy at equal tokens, in about two hours: make peers DATA=FOLDER
peers: $(VENV)/.peers
	$(BIN)/python -m benchmarks.peers build/peers --data "$(or $(DATA),$(error Name the folder of the data: make $@ DATA=FOLDER))"

## The real qwen-code, mini-swe-agent and OpenAI Agents SDK, each against a scripted model. It needs Node.js 20.
AGENTS ?= $(CURDIR)/build/agents
agents mini-swe-agent: export PATH := $(AGENTS)/bin:$(PATH)
agents: $(VENV)/.installed $(AGENTS)/bin/qwen $(AGENTS)/bin/mini-swe-agent $(AGENTS)/sdk
	MASSLOOP_TEST_AGENTS=$(AGENTS) $(BIN)/pytest -q tests/executor/test_outside_agent.py

## mini-swe-agent and a small real model through search and training in containers, then audited.
## IMAGE=NAME takes another image that has Python.
mini-swe-agent: export MASSLOOP_HOME := build/mini-swe-agent
mini-swe-agent: $(VENV)/.installed $(AGENTS)/bin/mini-swe-agent
	$(BIN)/massloop run examples/mini-swe-agent $(if $(IMAGE),--set sandbox.image=$(IMAGE))
	$(BIN)/massloop audit verify last --trust $(MASSLOOP_HOME)/keys/principal.pub

$(AGENTS)/bin/qwen:
	npm install --global --prefix $(AGENTS) @qwen-code/qwen-code@0.15.10

$(AGENTS)/bin/mini-swe-agent:
	$(PYTHON) -m venv $(AGENTS)/mini
	$(AGENTS)/mini/bin/pip install --quiet mini-swe-agent==2.4.6
	mkdir -p $(@D) && ln -sf ../mini/bin/mini-swe-agent $@

$(AGENTS)/sdk:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet openai-agents

## Try a running model server: make conformance SERVER=http://127.0.0.1:8000/v1
conformance: $(VENV)/.installed
	MASSLOOP_TEST_SERVER=$(SERVER) $(BIN)/pytest -q -m server tests/adapters/models/test_conformance.py

## Try two real vLLM replicas, with seaweedfs on PATH: make replicas VLLM=/path/to/python
replicas: $(VENV)/.installed
	MASSLOOP_TEST_VLLM=$(VLLM) $(BIN)/pytest -q -m server tests/trainer/test_on_vllm.py

## Each family's real template through vLLM's parsers: make parsers VLLM=/path/to/python
## TEMPLATES=FOLDER adds those of llama.cpp's models/templates.
parsers: $(VENV)/.installed
	MASSLOOP_TEST_VLLM=$(VLLM) MASSLOOP_TEST_TEMPLATES=$(TEMPLATES) $(BIN)/pytest -q tests/adapters/models/test_vllm_parsers.py

## Every test of sandbox pods, the environments' contract too, with a control plane, Helm and Podman.
pods: $(VENV)/.installed
	$(BIN)/pytest -q tests/chart/test_sandbox.py

## Build the images and run a generation from them on a real kubelet. tests/support/node.py says what it needs.
images: $(VENV)/.installed
	$(BIN)/pytest -q --durations=6 tests/chart/test_images.py

## `helm test` on a sound site and on a broken one, with a control plane and Helm.
helm-test: $(VENV)/.installed
	$(BIN)/pytest -q -s tests/chart/test_helm_test.py

## The separate services through 200 seeded faults, with noida-db and seaweedfs: make faults SEED=7
faults: $(VENV)/.installed
	$(BIN)/python -m benchmarks.faults --seed $(or $(SEED),0) --faults 200

## The real controller, state and replicas through 100,000 faults in virtual time: make simulate SEED=1000
simulate: $(VENV)/.installed
	$(BIN)/python -m benchmarks.simulation --seed $(or $(SEED),0)

BENCHMARKS := cycle flight throughput restart replay training memory engine prefix harness audit console ranking search lists promotion predict costs proxy
bench-restart bench-replay: ARGUMENTS = --keep build/long-log
bench-engine: ARGUMENTS = $(if $(LLAMA),--llama $(LLAMA))
bench-prefix: ARGUMENTS = $(if $(VLLM),--vllm $(VLLM))

## Every benchmark, going on past a missed target. For one: make bench-replay
bench:
	@$(MAKE) --keep-going --jobs=1 $(BENCHMARKS:%=bench-%)

$(BENCHMARKS:%=bench-%): bench-%: $(VENV)/.peers
	$(BIN)/python -m benchmarks.$* $(ARGUMENTS)

## 10,000 episodes through served processes, which fails unless their memory, files and scratch stay flat.
soak: $(VENV)/.installed
	$(BIN)/python -m benchmarks.soak

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "massloop needs Python 3.11 or later; name one with make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing massloop and PyTorch in $(VENV). The first time, this takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@$(BIN)/python -m compileall -q libs services  # pip leaves an editable package uncompiled.
	@touch $@

$(VENV)/.peers: $(VENV)/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	@touch $@
