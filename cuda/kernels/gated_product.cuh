#pragma once

#include "host.cuh"

constexpr int kGatedTileRows[] = {128, 192, 256};

// Hopper only: the gate and up product, with SwiGLU applied before anything is stored.
void launch_gated_product(const Context& context, const S1qProduct& args);
