# Builds the kernel library: make -C cuda [NVCC=path] [OUT=folder]
NVCC ?= nvcc
OUT ?= ../bin
OBJ ?= ../build/kernels

# Machine code for Ampere, Ada, Hopper and Blackwell. Each takes as long to compile as the others.
CUDA_ARCHITECTURES ?= 80 86 89 90a 100 120
# PTX, which the driver compiles for any later card. 89 is the first with FP8.
CUDA_PTX ?= 89
comma := ,
TARGETS := $(foreach number,$(CUDA_ARCHITECTURES),-gencode arch=compute_$(number)$(comma)code=sm_$(number)) \
	$(foreach number,$(CUDA_PTX),-gencode arch=compute_$(number)$(comma)code=compute_$(number))
ABI := 0x$(shell sha256sum abi.h | cut -c 1-7)
# 177 is "never referenced", which Hopper code is when compiling for other cards.
NVCCFLAGS := -ccbin $(CXX) -std=c++17 -O3 --threads 0 -DS1Q_ABI=$(ABI) $(TARGETS) -diag-suppress 177 -Xcompiler -fPIC,-fvisibility=hidden,-Wall $(EXTRA)
OBJECTS := $(patsubst kernels/%.cu,$(OBJ)/%.o,$(wildcard kernels/*.cu))

$(OUT)/libs1q_cuda.so: $(OBJECTS)
	@mkdir -p $(OUT)
	$(NVCC) -ccbin $(CXX) $(TARGETS) -shared -o $@ $^ -lcublasLt -Xlinker '-s,-rpath,/usr/local/cuda/lib64'

$(OBJ)/%.o: kernels/%.cu $(wildcard kernels/*.cuh) abi.h $(OBJ)/targets
	$(NVCC) $(NVCCFLAGS) -c -o $@ $<

# This file changes when the targets do, so that a build for one card is never shipped as one for all.
$(OBJ)/targets: always
	@mkdir -p $(OBJ)
	@echo $(TARGETS) | cmp -s - $@ || echo $(TARGETS) >$@

.PHONY: always
