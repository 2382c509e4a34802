#pragma once

#include "base/bytes.hpp"

#include <baregpu/tensor.hpp>

#include <map>
#include <set>

/// An ONNX file as plain data. docs/onnx.md lists the limits.
namespace baregpu::onnx {

constexpr int max_nesting = 32;
constexpr int max_rank = 32;

/// Nothing for one of ONNX's element types that tensors do not have.
std::optional<DType> to_dtype(std::int64_t element_type);
std::string element_type_name(std::int64_t element_type);

struct FilePart {
  std::string path;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  friend auto operator<=>(const FilePart&, const FilePart&) = default;
};

/// A TensorProto. A large one stays in its file, a small one has its bytes here, and one with no DType has neither.
struct Constant {
  std::string name;
  int element_type = 0;
  Shape shape;
  std::shared_ptr<const Bytes> bytes;
  std::optional<FilePart> stored;
};

struct Graph;

/// A single number is a list of one.
struct Attribute {
  std::string name;
  std::string reference; ///< Inside a function: the caller's attribute that this stands for.
  Shape integers;
  std::vector<float> reals;
  std::vector<std::string> texts;
  std::optional<Constant> constant;
  std::shared_ptr<const Graph> graph;
};

/// An input or output that is left out has an empty name.
struct Node {
  std::string name;
  std::string domain; ///< Empty for the standard's operators.
  std::string type;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
};

/// An input or output of a graph.
struct Port {
  std::string name;
  bool is_tensor = true;
  int element_type = 0;       ///< 0 if it is not declared.
  std::optional<Shape> shape; ///< A dynamic size is negative.
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<Constant> initializers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

struct Function {
  Graph body;
  std::vector<Attribute> defaults;
  std::int64_t opset = 0;
};

struct Model {
  Graph graph;
  std::int64_t opset = 0;
  std::map<std::string, Function> functions; ///< By full_name().
  std::set<FilePart> stored;                 ///< Of all its constants.
};

/// Such as "Add" or "com.example.Block".
std::string full_name(const Node& node);

/// Reads a model, and checks where its external data lies. A malformed one is ErrorKind::bad_input.
Model load_model(const std::string& path);
/// Reads a file that holds one TensorProto, whatever its size.
Constant load_constant(const std::string& path);

} // namespace baregpu::onnx
