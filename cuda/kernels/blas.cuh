// cuBLASLt, for the files that call it.
#pragma once

#include <cublasLt.h>

#include "host.cuh"

inline void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("%s", cublasLtGetStatusString(status));
}
