#pragma once

/// The opcodes of each instruction set, as words: "[format]" starts a format, a number sets the next opcode, and a
/// mnemonic takes that opcode and advances it.
namespace baregpu::amdgcn {

extern const char* const rdna3_opcodes;
extern const char* const rdna4_opcodes;
extern const char* const cdna3_opcodes;
extern const char* const cdna4_opcodes;

} // namespace baregpu::amdgcn
