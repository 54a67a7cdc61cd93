#pragma once

#include "host.cuh"

// Hopper only. Appends the likeliest tilings for the list's product, if any can do it.
void add_tilings(const Context& context, S1qCandidates& list, size_t most);

void launch_tiled_product(const Context& context, const S1qProduct& args);
