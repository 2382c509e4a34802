#include "base/text.hpp"
#include "compiler/llvm_writer.hpp"

#include <unordered_set>

namespace baregpu::compiler {
namespace {

using Value = LlvmWriter::Value;

class Renderer {
public:
  Renderer(const Program& program, const Target& target)
      : program_(program), target_(target), is_amd_(target.family == Target::Family::amd), out_(target) {}

  std::string run(std::string_view name) {
    if (is_amd_) find_matrix_sums();
    for (const Statement& statement : program_.statements) render(statement);
    const std::int64_t local_bytes = program_.launch.local_bytes;
    std::string text;
    if (target_.is_gpu() && local_bytes > 0) {
      text += fmt::format("@tiles = internal addrspace(3) global [{} x i8] poison, align 16\n\n", local_bytes);
      entry_ += "  %local = getelementptr i8, ptr addrspace(3) @tiles, i32 0\n";
    }
    text += target_.is_gpu() ? gpu_header(name) : cpu_header(name);
    text += entry_ + out_.body() + "  ret void\n}\n\n";
    for (const std::string& declaration : out_.declarations()) text += declaration + '\n';
    if (is_amd_) text += "!llvm.module.flags = !{!0}\n!0 = !{i32 1, !\"amdhsa_code_object_version\", i32 500}\n";
    return text;
  }

private:
  struct Block {
    int number;
    /// Set for a loop.
    std::optional<Value> counter;
    Value count;
  };

  std::string cpu_header(std::string_view name) const {
    std::string text = fmt::format(
        "define void @{}(ptr %arguments, i32 %x, i32 %y, i32 %z, ptr noalias align 64 %local) nounwind {{\n", name);
    for (int i = 0; i < program_.buffer_count + program_.symbol_count; ++i) {
      const bool is_buffer = i < program_.buffer_count;
      text += fmt::format("  %argument{0} = getelementptr i64, ptr %arguments, i64 {0}\n", i);
      text += fmt::format("  %{}{} = load {}, ptr %argument{}, align 8\n", is_buffer ? "buffer" : "symbol",
                          is_buffer ? i : i - program_.buffer_count, is_buffer ? "ptr" : "i64", i);
    }
    return text;
  }

  std::string gpu_header(std::string_view name) const {
    std::vector<std::string> parameters;
    for (int i = 0; i < program_.buffer_count; ++i) {
      parameters.push_back(fmt::format("ptr addrspace(1) {}align 16 %buffer{}", i == 0 ? "noalias " : "readonly ", i));
    }
    for (int i = 0; i < program_.symbol_count; ++i) parameters.push_back(fmt::format("i64 %symbol{}", i));

    std::string attributes = fmt::format(R"("nvvm.maxntid"="{}")", program_.launch.threads);
    if (is_amd_) {
      // Without these, the kernel would ask for registers and hidden arguments that it never reads.
      attributes = fmt::format(R"("amdgpu-flat-work-group-size"="{0},{0}")", program_.launch.threads);
      for (const char* unused :
           {"completion-action", "default-queue", "dispatch-id", "dispatch-ptr", "flat-scratch-init", "heap-ptr",
            "hostcall-ptr", "implicitarg-ptr", "lds-kernel-id", "multigrid-sync-arg", "queue-ptr", "workgroup-id-z",
            "workitem-id-y", "workitem-id-z"}) {
        attributes += fmt::format(R"( "amdgpu-no-{}")", unused);
      }
    }
    return fmt::format("define {}_kernel void @{}({}) nounwind convergent {} {{\n", is_amd_ ? "amdgpu" : "ptx", name,
                       join(parameters, ", "), attributes);
  }

  void bind_index(Expr variable, const Value& id) {
    out_.bind(variable, out_.convert("zext", id, out_.element_type(variable)));
  }

  Value group_id(int dimension) {
    const char axis = "xy"[dimension];
    if (!target_.is_gpu()) return {"i32", 1, fmt::format("%{}", axis)};
    return out_.call("i32", 1,
                     fmt::format("llvm.{}.{}", is_amd_ ? "amdgcn.workgroup.id" : "nvvm.read.ptx.sreg.ctaid", axis), {});
  }

  void open_loop(Expr counter, Expr count) {
    const int number = blocks_++;
    const std::string element = out_.element_type(count) == "i64" ? "i64" : out_.element_type(counter);
    const Value limit = out_.index_as(count, element);
    const Value runs = out_.emit("i1", 1, "icmp sgt {}, 0", limit.typed());
    out_.line("  br label %enter{0}\nenter{0}:\n  br {1}, label %body{0}, label %exit{0}\nbody{0}:", number,
              runs.typed());
    const Value step = out_.emit(element, 1, "phi {0} [0, %enter{1}], [%next{1}, %latch{1}]", element, number);
    out_.open_scope();
    out_.bind(counter, out_.convert("trunc", step, out_.element_type(counter)));
    open_.push_back({number, step, limit});
  }

  void open_branch(Expr condition) {
    const int number = blocks_++;
    out_.line("  br {1}, label %body{0}, label %exit{0}\nbody{0}:", number, out_.value(condition).typed());
    out_.open_scope();
    open_.push_back({number});
  }

  void close_block() {
    const auto [number, counter, count] = open_.back();
    open_.pop_back();
    out_.close_scope();
    if (!counter) return out_.line("  br label %exit{0}\nexit{0}:", number);
    out_.line("  br label %latch{0}\nlatch{0}:\n  %next{0} = add nuw nsw {1}, 1", number, counter->typed());
    const Value repeats = out_.emit("i1", 1, "icmp slt {} %next{}, {}", count.element, number, count.name);
    out_.line("  br {1}, label %body{0}, label %exit{0}\nexit{0}:", number, repeats.typed());
  }

  /// The stack slot of a register, which LLVM turns back into values.
  std::string slot(Expr variable) {
    const std::int64_t number = variable->attributes[0];
    if (slots_.insert(number).second) {
      const std::string type = Value{out_.element_type(variable), variable->lanes}.type();
      entry_ += fmt::format("  %register{} = alloca {}{}\n", number, type, is_amd_ ? ", addrspace(5)" : "");
    }
    return fmt::format("ptr{} %register{}", is_amd_ ? " addrspace(5)" : "", number);
  }

  void find_matrix_sums() {
    for (const Statement& statement : program_.statements) {
      if (statement.kind != Statement::Kind::assign || statement.operands[0]->op != Op::matrix_multiply) continue;
      matrix_registers_.insert(statement.variable);
      matrix_addends_.insert(statement.operands[0]->operands.back());
    }
  }

  void read(Expr variable, Expr source) {
    const Value like{out_.element_type(variable), variable->lanes};
    const Value value = out_.emit(like.element, like.lanes, "load {}, {}", like.type(), slot(source));
    // LLVM 22 sinks a WMMA, and the copies of its operands, into the branch that stores its result, although the
    // lanes that are off there hold rows of those operands. A use here, by the whole wave, keeps it in place.
    if (matrix_registers_.contains(source) && !matrix_addends_.contains(variable))
      out_.line(R"(  call void asm sideeffect "", "v"({}))", value.typed());
    out_.bind(variable, value);
  }

  void store(const Memory& memory, Expr index, Expr value) {
    Value stored = out_.value(value);
    if (memory.dtype == DType::boolean) stored = out_.convert("zext", stored, "i8");
    out_.line("  store {}, {}, align {}", stored.typed(), out_.address(memory, index).typed(),
              LlvmWriter::alignment(memory, index));
  }

  void prefetch(const Memory& memory, Expr index) {
    out_.declare("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)");
    out_.line("  call void @llvm.prefetch.p0({}, i32 0, i32 3, i32 1)", out_.address(memory, index).typed());
  }

  void barrier() {
    const std::string_view function = is_amd_ ? "llvm.amdgcn.s.barrier" : "llvm.nvvm.barrier0";
    out_.declare(fmt::format("declare void @{}()", function));
    // Limited to local memory, the fences do not wait for the loads of the next tile.
    const std::string_view scope = R"(syncscope("workgroup"))";
    const std::string_view only_local = R"(!mmra !{!"amdgpu-synchronize-as", !"local"})";
    if (is_amd_) out_.line("  fence {} release, {}", scope, only_local);
    out_.line("  call void @{}()", function);
    if (is_amd_) out_.line("  fence {} acquire, {}", scope, only_local);
  }

  void render(const Statement& statement) {
    const Expr variable = statement.variable;
    switch (statement.kind) {
    case Statement::Kind::loop: return open_loop(variable, statement.operands[0]);
    case Statement::Kind::branch: return open_branch(statement.operands[0]);
    case Statement::Kind::end: return close_block();
    case Statement::Kind::define: return out_.bind(variable, out_.value(statement.operands[0]));
    case Statement::Kind::assign:
      return out_.line("  store {}, {}", out_.value(statement.operands[0], variable->lanes).typed(), slot(variable));
    case Statement::Kind::read: return read(variable, statement.source);
    case Statement::Kind::store: return store(statement.memory, statement.operands[0], statement.operands[1]);
    case Statement::Kind::prefetch: return prefetch(statement.memory, statement.operands[0]);
    case Statement::Kind::barrier: return barrier();
    case Statement::Kind::group_id: return bind_index(variable, group_id(statement.dimension));
    case Statement::Kind::thread_id: return bind_index(variable, out_.thread_id());
    }
  }

  const Program& program_;
  const Target& target_;
  bool is_amd_;
  LlvmWriter out_;
  std::string entry_;
  std::set<std::int64_t> slots_;
  std::unordered_set<Expr, Expr::Hash> matrix_registers_;
  std::unordered_set<Expr, Expr::Hash> matrix_addends_;
  std::vector<Block> open_;
  int blocks_ = 0;
};

} // namespace

std::string render_llvm(const Program& program, const Target& target, std::string_view name) {
  return Renderer(program, target).run(name);
}

} // namespace baregpu::compiler
