BIN := .venv/bin
UV := $(or $(shell command -v uv),.tools/bin/uv)
PROTOS := proto/python/proveout_protos/model_pb2.py
EXTENSION := core-rs/python/proveout_core/_native.abi3.so
GUEST := core-rs/python/proveout_core/proveout-guest
LOCALE := services/common/proveout_common/text/locale/zh_Hans
MESSAGES := $(LOCALE)/LC_MESSAGES/proveout.mo
RELEASED_PROTOS := proto/released.binpb
PROTO_SOURCES := $(wildcard proto/proveout/v1/*.proto)
rust_sources = core-rs/Cargo.lock $(shell find $(1) -name '*.rs' -o -name Cargo.toml)

EXTRAS := e2b kubernetes otlp postgres serve vercel

DEMO := examples/humaneval
# Many tests wait on other processes, so this is more than a small machine's cores.
TEST_PROCESSES ?= 4

.PHONY: agents demo docs setup protos test test-cluster test-fast test-llama test-lowest test-portable test-pythons bench soak fuzz lint lock messages release release-protos rust

demo: setup
	@echo "HumanEval's 164 tasks, with two scripts for agents: one should pass them all, and one none."
	@cd $(DEMO) && $(abspath $(BIN))/proveout run scripted --allow-failures
	@echo
	@echo "To type those commands, first:  source .venv/bin/activate && cd $(DEMO)"
	@echo "To start a project of your own: proveout init my-evals"

setup: .venv/installed $(PROTOS) $(EXTENSION) $(GUEST) $(MESSAGES)

protos: $(PROTOS)

test: setup agents
	cd core-rs && cargo test --locked --quiet
	$(BIN)/pytest -m "not llama and not cluster" -n $(TEST_PROCESSES) --dist loadgroup $(PYTEST_ARGS)

# Needs no Docker and no agents. tests/support/fast.py has the rule.
test-fast: setup
	$(BIN)/pytest --fast -q -rfE --durations 5 -n 3 --dist loadgroup $(PYTEST_ARGS)

agents: | $(UV)
	@PATH="$(abspath $(dir $(UV))):$$PATH" tools/install_agents || \
		echo "Some coding agents could not be installed, so their tests will be skipped."

# Needs root and Docker.
test-cluster: setup
	tools/install_kubernetes
	tools/install_stores
	$(BIN)/python -m tests.cluster.running $(BIN)/pytest -m cluster --no-skips $(PYTEST_ARGS)

# For each dependency, tests that use it.
LOWEST_TESTS := \
	judge/test_apis.py \
	python/cli/output \
	python/cli/show/test_cards.py \
	python/cli/test_run.py \
	python/formats/cases \
	python/formats/harbor/test_folders.py \
	python/project/test_settings.py \
	python/sdk/test_matchers.py \
	python/test_otlp_reporter.py \
	python/worker/running/test_supervision.py \
	runner/checks/test_patterns.py \
	runner/evidence/test_cost.py \
	runner/evidence/traces/test_otlp_over_grpc.py \
	runner/store/test_commands.py \
	runner/viewer/test_command.py \
	sandbox/test_conformance_gateway.py \
	sandbox/test_docker_contexts.py \
	sandbox/test_kubernetes.py \
	serve/test_own_token.py
test-lowest: setup | $(UV)
	UV=$(UV) $(BIN)/python tools/install_lowest.py $(EXTRAS)
	.cache/lowest/bin/pytest -q -n 3 --dist loadgroup $(addprefix tests/,$(LOWEST_TESTS)) $(PYTEST_ARGS)

# What depends on the interpreter's insides: the worker's patches, its record of reads, and fingerprints.
PYTHONS ?= 3.11 3.12 3.13 3.14
PYTHONS_TESTS := \
	patches \
	reuse/test_case_fingerprints.py \
	reuse/test_eval_fingerprints.py \
	reuse/test_inputs.py \
	reuse/test_reads.py \
	running/test_children.py \
	running/test_supervision.py
test-pythons: setup | $(UV)
	@set -e; for version in $(PYTHONS); do \
		echo "== Python $$version"; \
		UV=$(UV) tools/install_python $$version; \
		.cache/pythons/$$version/venv/bin/pytest -q --no-skips -n 3 --dist loadgroup \
			$(addprefix tests/python/worker/,$(PYTHONS_TESTS)) $(PYTEST_ARGS); \
	done

test-llama: setup
	tools/llama/run

# The guest as macOS gets it, built for Linux in a copy of its package.
test-portable: setup
	cd core-rs && cargo build --locked --quiet -p proveout-guest --features portable
	mkdir -p .cache/portable && cp -R core-rs/python/proveout_core .cache/portable/
	cp core-rs/target/debug/proveout-guest .cache/portable/proveout_core/
	PYTHONPATH=$(abspath .cache/portable) $(BIN)/pytest tests/guest -m "not linux_guest and not docker" $(PYTEST_ARGS)

bench: setup
	@for name in pacing model_requests peers batch scheduling canonical_json spans reading linearity ledger scaling stopping kills chaos; do \
		echo; echo "== $$name"; $(BIN)/python bench/$$name.py || exit 1; done

# Takes 30 minutes, and needs Docker.
soak: setup
	$(BIN)/python bench/soak.py

# FUZZ names the targets, if not all of them.
FUZZ_SECONDS ?= 60
fuzz: setup | $(UV)
	@UV=$(UV) fuzz/run --seconds $(FUZZ_SECONDS) $(FUZZ)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	$(BIN)/buf breaking proto --against $(RELEASED_PROTOS)
	cd core-rs && cargo fmt --check && cargo clippy --locked --all-targets --quiet -- -D warnings

# The manual as a site. It fails on a broken link or anchor, and so on a link that leaves docs/.
# It is built from a copy, since Zensical takes the .cache beside its settings for its own.
docs: .cache/docs/installed
	rm -rf .cache/manual && mkdir .cache/manual && cp -R docs tools/site.yml .cache/manual/
	.cache/docs/bin/zensical build --strict --config-file .cache/manual/site.yml
	@echo "To read it: python3 -m http.server --bind 127.0.0.1 --directory .cache/manual/site"

.cache/docs/installed: requirements-docs.lock | $(UV)
	@$(UV) venv --quiet --allow-existing --python '>=3.11' .cache/docs
	@$(UV) pip sync --quiet --python .cache/docs/bin/python requirements-docs.lock
	@touch $@

# Pins every Python dependency again, after a change to pyproject.toml.
lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --group dev --no-annotate \
		$(addprefix --extra ,$(EXTRAS)) \
		--custom-compile-command "make lock" --output-file requirements.lock pyproject.toml
	$(UV) pip compile --quiet --universal --python-version 3.11 --group docs --no-annotate \
		--custom-compile-command "make lock" --output-file requirements-docs.lock

# Records the public names, the protos and, for a new format, a store: what later versions must keep.
release: release-protos
	$(BIN)/python -m tests.compatibility.release

# Adds what is new in the protos to what `make lint` will not let change.
release-protos: setup
	$(BIN)/buf breaking proto --against $(RELEASED_PROTOS)
	$(BIN)/buf build proto --exclude-source-info --output $(RELEASED_PROTOS)

# Brings the translators' catalogues up to date with the source.
messages: setup
	$(BIN)/python tools/messages.py update

rust:
	@command -v cargo >/dev/null || { \
		echo "proveout is built with Rust, and cargo was not found."; \
		echo "Install Rust from https://rustup.rs, open a new terminal, and run this again."; exit 1; }

.tools/bin/uv: | rust
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv

.venv/installed: requirements.lock pyproject.toml | $(UV) rust
	@echo "Setting up .venv and compiling the Rust core. The first time takes a few minutes."
	@$(UV) venv --quiet --allow-existing --python '>=3.11' .venv
	@$(UV) pip sync --quiet --compile-bytecode --python $(BIN)/python requirements.lock
	@$(UV) pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --editable .
	@touch $@

$(PROTOS): $(PROTO_SOURCES) tools/generate_protos.py | .venv/installed
	$(BIN)/python tools/generate_protos.py

$(MESSAGES): $(wildcard $(LOCALE)/*.po) | .venv/installed
	$(BIN)/python tools/messages.py compile

$(EXTENSION): $(call rust_sources,core-rs/core core-rs/python) | .venv/installed
	$(BIN)/python tools/build_native.py extension

$(GUEST): $(call rust_sources,core-rs/guest core-rs/ledger) $(PROTO_SOURCES) | .venv/installed
	$(BIN)/python tools/build_native.py guest
