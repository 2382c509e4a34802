#pragma once

#include "base/function_ref.hpp"
#include "base/temporary_folder.hpp"

#include <baregpu/error.hpp>

#include <doctest/doctest.h>

#include <ostream>
#include <string>

namespace baregpu::test {

/// Checks that `action` throws an Error of this kind whose message contains `text`.
void check_error(ErrorKind kind, std::string_view text, FunctionRef<void()> action);

/// Debian's firmware tree. Only for cases in TEST_SUITE("slow"), which are not run without it.
std::string real_firmware_directory();

} // namespace baregpu::test
