#include "workbench/names.hpp"

#include <fnmatch.h>

#include <cctype>

namespace baregpu::workbench {

std::string upper_case(std::string_view text) {
  std::string upper(text);
  for (char& letter : upper) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return upper;
}

bool is_tail_of(std::string_view typed, std::string_view name) {
  if (typed.empty() || !upper_case(name).ends_with(upper_case(typed))) return false;
  return typed.size() == name.size() || name[name.size() - typed.size() - 1] == '_' ||
         name[name.size() - typed.size() - 1] == '.';
}

bool matches(std::string_view pattern, std::string_view name) {
  const std::string wanted = upper_case(pattern);
  const std::string text = upper_case(name);
  if (wanted.find_first_of("*?") == std::string::npos) return text.find(wanted) != std::string::npos;
  return fnmatch(wanted.c_str(), text.c_str(), 0) == 0 || fnmatch(("*[._]" + wanted).c_str(), text.c_str(), 0) == 0;
}

} // namespace baregpu::workbench
