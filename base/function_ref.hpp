#pragma once

#include <memory>
#include <type_traits>
#include <utility>

namespace baregpu {

template <typename Signature> class FunctionRef;

/// A callable passed down a call without being copied or allocated. It must not be stored.
template <typename Result, typename... Args> class FunctionRef<Result(Args...)> {
public:
  template <typename Callable>
    requires(!std::is_same_v<Callable, FunctionRef> && std::is_invocable_r_v<Result, const Callable&, Args...>)
  FunctionRef(const Callable& callable)
      : object_(std::addressof(callable)), call_([](const void* object, Args... args) -> Result {
          return (*static_cast<const Callable*>(object))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(object_, std::forward<Args>(args)...); }

private:
  const void* object_;
  Result (*call_)(const void*, Args...);
};

} // namespace baregpu
