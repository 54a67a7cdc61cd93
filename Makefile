# demo and test need only Go and a C compiler, and build needs cargo too. docs/contributing.md lists every target.

PREFIX ?= /usr/local
DIST ?= dist
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/s1q
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo development)

# The kernels are built where there is an nvcc. NVCC= leaves them out.
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc $(TOOLS)/cuda/bin/nvcc))
MODULE := github.com/s1q/s1q
KERNELS := bin/libs1q_cuda.so

# daulet/tokenizers is linked once its library has been built. TOKENIZER= leaves it out.
# LIBRARY_PATH, unlike CGO_LDFLAGS, is no part of Go's cache keys, so every command here shares one
# compilation of the dependencies.
BUILD_TOKENIZER := engine/internal/tokenizer/build-library.sh
TOKENIZER = $(shell $(BUILD_TOKENIZER) --cached 2>/dev/null)
LINK = $(if $(TOKENIZER),LIBRARY_PATH="$(TOKENIZER)$(if $(LIBRARY_PATH),:$(LIBRARY_PATH))")
TAGS = $(if $(TOKENIZER),tokenizers)
TEST = $(LINK) S1Q_TEST_BINARY="$(CURDIR)/bin/s1q" go test -vet=off -count=1 -parallel 4

GOLANGCI_VERSION := 2.12.2
GOLANGCI := $(TOOLS)/golangci-lint-$(GOLANGCI_VERSION)/bin/golangci-lint
APIDIFF_VERSION := v0.0.0-20261211212107-2c960c75c82f
APIDIFF := $(TOOLS)/apidiff-$(APIDIFF_VERSION)/apidiff
NATS_CLI_VERSION := v0.5.0
NATS_CLI := $(TOOLS)/natscli-$(NATS_CLI_VERSION)/nats

.PHONY: build binary tokenizer kernels demo install dist release clean \
	tools example-tools test test-quick test-slow test-race packages race-packages test-api test-faults test-soak test-clients test-examples test-tuning test-ops \
	test-gpu test-gpu-slow test-gpu-peers test-gpu-rivals gpu-programs test-weights lint lint-go lint-python reference demo-model

build: tokenizer $(if $(NVCC),kernels)
	@$(MAKE) --no-print-directory binary
	@$(if $(NVCC),,echo "No nvcc was found, so this build runs on the CPU alone.")

binary:
	$(LINK) go build $(TRIMPATH) -tags '$(TAGS)' -ldflags '-s -w -X $(MODULE)/ops/cli.buildVersion=$(VERSION)' -o bin/s1q .

tokenizer:
ifneq ($(origin TOKENIZER),command line)
	@$(BUILD_TOKENIZER) >/dev/null || { echo "To build without it, for models with Qwen's or Gemma's tokenizer alone, add TOKENIZER= to this command." >&2; exit 1; }
endif

kernels:
	$(if $(NVCC),,$(error the kernels need the CUDA 13 toolkit: put nvcc on the path, or give NVCC=PATH))
	$(MAKE) -C cuda NVCC="$(NVCC)"

demo: binary
	bin/s1q demo

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install bin/s1q "$(DESTDIR)$(PREFIX)/bin"
	if [ -f $(KERNELS) ]; then install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib" $(KERNELS); fi

# What is shipped does not name the folders of its builder.
dist release: export TRIMPATH := -trimpath
dist: build
	ops/release.sh "$(DIST)" "$(VERSION)" $(shell go env GOHOSTOS)-$(shell go env GOHOSTARCH)

# Every system's archive, and the Python wheel. The script says which tools it needs.
release: build
	ops/release.sh "$(DIST)" "$(VERSION)" $(TARGETS)

clean:
	rm -rf bin build dist

# Tests

test: binary
	$(TEST) -tags '$(TAGS)' ./...

# The packages whose tests share memory between goroutines, less the tests that mostly compute or download.
# The scheduler's own tests take its turns on one goroutine, so it is the engine's that watch it.
CONCURRENT := ./worker ./messages/client ./messages/fanout ./messages/queue ./engine ./engine/internal/watch \
	$(addprefix ./ops/internal/,broker gateway hub jobfile recording)
SLOW_UNDER_RACE := ^Test(Families|PlainArchitectures|Gemma|FullWidth|EachOfGoogles|TokensEqual|AnswersMatchTheReference|AnAdapterAnswersAs|ACheckpoint|Teeth|SixtySeven|MemoryIsFlatOver|TheRealHub|AThousandAdapters|NoNumberOfLaterMarks|AJoinOrADrainMovesOneShare|WorkersThatAllClaim)
# The CPU's arithmetic is five times quicker unwatched, so only its own tests watch it.
# nats-server is not ours to watch. Without intrinsics, the detector still sees the order that its atomics make.
RACE = -tags '$(TAGS)' -race -gcflags './engine/cpu/...=-race=false' \
	-gcflags 'github.com/nats-io/nats-server/...=-race=false -N -l -dwarf=false -d=ssa/intrinsics/off'
test-race: binary
	$(TEST) $(RACE) -skip '$(SLOW_UNDER_RACE)' $(CONCURRENT)
	$(TEST) -tags '$(TAGS)' -race -run '^TestPacking' ./engine/cpu

# These fill Go's cache while CI waits for something else. The first needs no library, as it links nothing.
packages:
	go list -export -tags tokenizers ./... >/dev/null

race-packages:
	$(LINK) go list -export -test $(RACE) $(CONCURRENT) >/dev/null

# These two are all of make test that test-race and test-clients do not run.
test-quick: binary
	$(TEST) -tags '$(TAGS)' -p 3 $(filter-out $(addprefix $(MODULE),$(CONCURRENT:.%=%) /tests/clients),$(shell go list ./...))

test-slow: binary
	$(TEST) -tags '$(TAGS)' -run '$(SLOW_UNDER_RACE)' \
		$(sort $(dir $(shell grep -l -E '^func $(SLOW_UNDER_RACE:^%=%)' $(CONCURRENT:=/*_test.go))))

RELEASE := 4f11982
test-api: $(APIDIFF)
	.ci/compare-api "$(APIDIFF)" $(RELEASE) messages messages/client

# The package's other tests are part of make test.
FAULT_TESTS = $(shell grep -l 'go:build.*faults' tests/fleet/*.go | xargs sed -n 's/^func \(Test[[:alnum:]_]*\).*/\1/p' | paste -s -d '|' -)
# The brief run shares its disk with compilers, whose writes would stall a broker that syncs.
test-faults: binary
	S1Q_TEST_SYNC=$(if $(BRIEF),,1) $(TEST) -tags '$(TAGS),faults' $(if $(BRIEF),-short) -timeout 30m -run '^($(FAULT_TESTS))$$' ./tests/fleet

SOAK_JOBS ?= 1000000
test-soak: binary
	S1Q_TEST_SYNC=1 S1Q_TEST_SOAK_JOBS=$(SOAK_JOBS) $(TEST) -tags '$(TAGS),faults' -timeout 3h -v -run Soak ./tests/fleet

CLIENTS = PATH="$(TOOLS)/python/bin:$(TOOLS)/node/bin:$(dir $(NATS_CLI)):$$PATH" $(TEST) -tags '$(TAGS),clients'
# These need the nats command line or Chromium.
EXAMPLES := ^TestCommandLineExample$$|^TestPythonPackage$$/^browser$$
test-clients: binary $(TOOLS)/python/.installed
	$(CLIENTS) -skip '$(EXAMPLES)' ./tests/clients

test-examples: binary $(TOOLS)/python/.installed example-tools
	$(CLIENTS) -run '$(EXAMPLES)' ./tests/clients
	S1Q_TEST_PYTHON_BROWSER="$(TOOLS)/python/bin/python" S1Q_TEST_PYTHON_TUNE="$(TOOLS)/tuning/bin/python" \
		$(CLIENTS) ./tests/page ./tests/manual

test-tuning: binary $(TOOLS)/tuning/.installed
	S1Q_TEST_BINARY="$(CURDIR)/bin/s1q" PYTHONPATH=messages/python $(TOOLS)/tuning/bin/python messages/python/tests/tune_test.py

test-ops: binary
	PATH="$$PATH:$(TOOLS)/prometheus/usr/bin" $(TEST) -tags '$(TAGS),ops' ./tests/monitoring ./tests/install

test-gpu: gpu-programs
	tests/gpu/run.sh $(STAGES)

test-gpu-slow test-gpu-peers test-gpu-rivals: gpu-programs
	tests/gpu/run.sh $(@:test-gpu-%=%)

# The checks need Hopper's kernels, and PTX for any other card. A second library is that PTX alone,
# so that Hopper too can run what is compiled for Ampere.
gpu-programs: export CUDA_ARCHITECTURES ?= 90a
gpu-programs: export CUDA_PTX ?= 80
gpu-programs: kernels build
	$(MAKE) -C cuda NVCC="$(NVCC)" CUDA_ARCHITECTURES= CUDA_PTX=80 OUT=../build/gpu/ptx OBJ=../build/kernels-ptx
	cp bin/s1q $(KERNELS) build/gpu
	go test -c -ldflags '-s -w' -o build/gpu/ ./cuda ./engine

test-weights: $(if $(FIXTURES),build)
	$(if $(FIXTURES),,$(error give FIXTURES=DIR, the folder of the two public requests; see docs/contributing.md))
	bin/s1q pull cua-s1-4b-0.2
	bin/s1q doctor --model cua-s1-4b-0.2 --fixtures "$(FIXTURES)"

# Linters

ALL_TAGS := tokenizers,faults,clients,ops

# Its cache keeps the paths of the checkout that filled it, and misses nolint comments in any other.
export GOLANGCI_LINT_CACHE = $(CURDIR)/build/lint-cache

lint: lint-go lint-python

folders_of = $(addprefix ./,$(sort $(dir $(shell $1))))

# golangci-lint runs vet too, but drops what that finds in assembly. The last line covers the
# stand-ins for builds without cgo or the tokenizer library.
lint-go: $(GOLANGCI)
	go vet -asmdecl -buildtag -directive -framepointer $(call folders_of,git ls-files '*.s')
	$(LINK) $(GOLANGCI) run --build-tags $(ALL_TAGS)
	CGO_ENABLED=0 $(GOLANGCI) run --tests=false --disable unused $(call folders_of,git grep -l -E '^//go:build.*!.*(cgo|tokenizers)' '*.go')

lint-python: $(TOOLS)/python/.installed
	$(TOOLS)/python/bin/ruff check .
	$(TOOLS)/python/bin/ruff format --check .
	$(TOOLS)/python/bin/mypy $$(git ls-files '*.py' ':!*_test.py')

# Tools

tools: $(GOLANGCI) $(TOOLS)/python/.installed

# Building it takes minutes, so conda-forge's build comes first.
$(GOLANGCI):
ifneq ($(shell command -v micromamba),)
	micromamba create --quiet --yes --prefix "$(@D:/bin=)" --channel conda-forge golangci-lint=$(GOLANGCI_VERSION)
else
	GOBIN="$(@D)" go install -ldflags '-s -w' github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)
endif

$(APIDIFF):
	GOBIN="$(@D)" go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)

example-tools: $(NATS_CLI) $(TOOLS)/tuning/.installed

# Unoptimised, it compiles in far less time.
$(NATS_CLI):
	GOBIN="$(@D)" go install -gcflags 'github.com/...=-N -l -dwarf=false' -ldflags '-s -w' github.com/nats-io/natscli/nats@$(NATS_CLI_VERSION)

ifneq ($(shell command -v uv),)
NEW_VENV = uv venv --quiet --allow-existing --seed --no-managed-python --python python3 "$(@D)"
PIP_INSTALL = uv pip install --quiet --python "$(@D)/bin/python"
else
NEW_VENV = python3 -m venv "$(@D)"
PIP_INSTALL = "$(@D)/bin/pip" install --quiet --no-compile --disable-pip-version-check
endif

$(TOOLS)/python/.installed: .ci/requirements.txt
$(TOOLS)/venv/.installed: tests/reference/requirements.txt
$(TOOLS)/python/.installed $(TOOLS)/venv/.installed:
	$(NEW_VENV)
	$(PIP_INSTALL) --requirement $^
	touch "$@"

# PyPI's PyTorch comes with gigabytes of CUDA, so conda-forge's comes first.
$(TOOLS)/tuning/.installed: messages/python/pyproject.toml
ifneq ($(shell command -v micromamba),)
	[ -x "$(@D)/bin/pip" ] || micromamba create --quiet --yes --prefix "$(@D)" --channel conda-forge python=3.12 'pytorch=2.*=cpu_generic*' pip
else
	$(NEW_VENV)
endif
	$(PIP_INSTALL) './messages/python[tune]' 'flit_core>=3.9,<5'
	touch "$@"

# Committed data. These need PyTorch, which they install under TOOLS.

REFERENCE := $(TOOLS)/venv/bin/python tests/reference

$(TOOLS)/families/.installed: tests/reference/requirements-families.txt | $(TOOLS)/venv/.installed
	$(TOOLS)/venv/bin/python -m pip install --quiet --upgrade --no-deps --target $(@D) -r $<
	touch $@

reference: $(TOOLS)/venv/.installed $(TOOLS)/families/.installed
	$(REFERENCE)/tiny.py
	rm -rf build/wide-tower && S1Q_TEST_SAVE=$(CURDIR)/build/wide-tower go test -count 1 -run WideTower ./engine/cpu
	$(REFERENCE)/wide_tower.py build/wide-tower
	$(REFERENCE)/chat_expectations.py
	rm -rf build/plain && S1Q_TEST_SAVE=$(CURDIR)/build/plain go test -count 1 -run 'PlainArchitectures$$' ./engine
	$(REFERENCE)/plain_tiny.py build/plain
	rm -rf build/gemma && S1Q_TEST_SAVE=$(CURDIR)/build/gemma go test -count 1 -run '^TestGemma$$' ./engine
	$(REFERENCE)/gemma_tiny.py build/gemma
	PYTHONPATH=$(TOOLS)/families $(REFERENCE)/family_tiny.py
	rm -rf build/gemma && S1Q_TEST_SAVE=$(CURDIR)/build/gemma go test -count 1 -run '^TestGemmaFamilies$$' ./engine
	PYTHONPATH=$(TOOLS)/families $(REFERENCE)/gemma_families.py build/gemma
	PYTHONPATH=$(TOOLS)/families $(REFERENCE)/template_expectations.py
	$(REFERENCE)/torch_files.py
	$(REFERENCE)/pixel_expectations.py $(if $(S1Q_TEST_DATA),"$(S1Q_TEST_DATA)")
	$(if $(S1Q_TEST_DATA),$(REFERENCE)/token_expectations.py "$(S1Q_TEST_DATA)",@echo "Without S1Q_TEST_DATA, tests/testdata/tokens stays as it is.")

demo-model: $(TOOLS)/venv/.installed
	$(REFERENCE)/demo_train.py build/demo
	tar -xf build/demo/model.tar -C ops/internal/demo/model
