#pragma once

#include "mock/amd/spec.hpp"
#include "mock/core/card.hpp"

namespace baregpu::mock::amd {

/// An AMD card: its BARs, its start state, its resets and its place in a hive.
std::unique_ptr<Card> make_gpu(const Spec& spec, CardSetup setup);

} // namespace baregpu::mock::amd
