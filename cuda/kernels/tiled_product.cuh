#pragma once

#include "host.cuh"

// Hopper only. Appends the tilings that are worth timing for the list's product.
void add_tilings(S1qCandidates& list);

void launch_tiled_product(const Context& context, const S1qProduct& args);
