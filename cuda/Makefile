# Builds the kernel library: make -C cuda [NVCC=path] [OUT=folder]
NVCC ?= nvcc
OUT ?= ../bin
OBJ ?= ../build/kernels

# Machine code for Ampere and Hopper, and PTX that the driver compiles for later cards.
TARGETS := -gencode 'arch=compute_80,code=[sm_80,compute_80]' -gencode arch=compute_90a,code=sm_90a
ABI := 0x$(shell sha256sum abi.h | cut -c 1-7)
# 177 is "never referenced", which Hopper code is when compiling for sm_80.
NVCCFLAGS := -ccbin $(CXX) -std=c++17 -O3 -DS1Q_ABI=$(ABI) $(TARGETS) -diag-suppress 177 -Xcompiler -fPIC,-fvisibility=hidden,-Wall $(EXTRA)
OBJECTS := $(patsubst kernels/%.cu,$(OBJ)/%.o,$(wildcard kernels/*.cu))

$(OUT)/libs1q_cuda.so: $(OBJECTS)
	@mkdir -p $(OUT)
	$(NVCC) -ccbin $(CXX) $(TARGETS) -shared -o $@ $^ -lcublasLt -Xlinker '-s,-rpath,/usr/local/cuda/lib64'

$(OBJ)/%.o: kernels/%.cu $(wildcard kernels/*.cuh) abi.h
	@mkdir -p $(OBJ)
	$(NVCC) $(NVCCFLAGS) -c -o $@ $<
