#pragma once

#include "fuzz/input.hpp"
#include "mock/serve/served_card.hpp"

namespace baregpu::fuzz {

/// Serves a card over vfio-user on a socket in the scratch folder, and sends it the input. That is a list of
/// pieces, each a byte that says which descriptors go with it, a byte of length, and the bytes.
void act_as_guest(mock::ServedCard& served, Input& input);

/// One message of each kind.
Bytes guest_seed();

} // namespace baregpu::fuzz
