#pragma once

#include "cli/command.hpp"
#include "workbench/probe.hpp"

/// What several of the inspecting commands show. Each function prints its lines, and returns the same as JSON.
namespace baregpu::cli {

/// "NAME=1 OTHER=0x10"
std::string text_of(std::span<const hw::FieldValue> fields);
/// Values by name, and under `meanings` the vendor's names for those that have one.
void put_fields(Json& object, std::span<const hw::FieldValue> fields);

/// A line for each field, or else one line with those that are not 0.
Json show_register(Output& output, const workbench::Probe& probe, const workbench::NamedRegister& named,
                   std::uint32_t value, bool with_every_field);
/// An arrow marks the packet `marked`.
Json show_packets(Output& output, std::span<const workbench::Packet> packets, std::size_t marked = SIZE_MAX,
                  unsigned depth = 0);
Json show_ring(Output& output, workbench::Probe& probe, const workbench::Ring& ring, std::size_t history);
/// Lines of eight.
void show_words(Output& output, std::uint64_t address, workbench::Words words);

Json json_of(const workbench::Readings& readings);
void show_readings(Output& output, const workbench::Readings& readings);
/// For a table with a row for each sample.
void show_readings_row(Output& output, const workbench::Readings& readings, bool with_heading);

} // namespace baregpu::cli
