#include "fw/download.hpp"

#include "base/fail.hpp"

#include <curl/curl.h>

#include <dlfcn.h>
#include <exception>
#include <memory>

namespace baregpu::fw {
namespace {

constexpr long patience_seconds = 30;
constexpr long max_redirects = 8;

/// libcurl brings some thirty libraries with it, and every process would pay to load them if it were linked.
class Curl {
  void* library_ = open();

  static void* open() {
    void* library = ::dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) fail(ErrorKind::unsupported, "downloads need libcurl: {}", ::dlerror());
    return library;
  }
  template <typename Function> Function* find(const char* name) const {
    void* symbol = ::dlsym(library_, name);
    if (symbol == nullptr) fail(ErrorKind::unsupported, "libcurl lacks {}", name);
    return reinterpret_cast<Function*>(symbol);
  }

public:
  decltype(&curl_easy_init) init = find<decltype(curl_easy_init)>("curl_easy_init");
  decltype(&curl_easy_setopt) setopt = find<decltype(curl_easy_setopt)>("curl_easy_setopt");
  decltype(&curl_easy_perform) perform = find<decltype(curl_easy_perform)>("curl_easy_perform");
  decltype(&curl_easy_cleanup) cleanup = find<decltype(curl_easy_cleanup)>("curl_easy_cleanup");
  decltype(&curl_easy_strerror) strerror = find<decltype(curl_easy_strerror)>("curl_easy_strerror");
};

struct Transfer {
  const std::string& url;
  std::uint64_t limit;
  FunctionRef<void(std::uint64_t)> progress;
  Bytes body;
  std::exception_ptr failure; ///< An exception cannot pass through libcurl.
};

std::size_t receive(char* data, std::size_t /*one*/, std::size_t size, void* context) noexcept {
  Transfer& transfer = *static_cast<Transfer*>(context);
  try {
    if (size > transfer.limit - transfer.body.size()) {
      fail(ErrorKind::io, "cannot download {}: it is longer than {} bytes", transfer.url, transfer.limit);
    }
    append(transfer.body, text_bytes({data, size}));
    transfer.progress(transfer.body.size());
    return size;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

} // namespace

Bytes download(const std::string& url, std::uint64_t limit, FunctionRef<void(std::uint64_t)> progress) {
  static const Curl curl;
  char detail[CURL_ERROR_SIZE] = {};
  Transfer transfer{url, limit, progress};
  const std::unique_ptr<CURL, decltype(curl.cleanup)> handle(curl.init(), curl.cleanup);
  if (!handle) fail(ErrorKind::io, "cannot download {}: libcurl does not start", url);

  const auto check = [&](CURLcode code) {
    if (transfer.failure) std::rethrow_exception(transfer.failure);
    if (code == CURLE_OK) return;
    fail(ErrorKind::io, "cannot download {}: {}", url, detail[0] != '\0' ? detail : curl.strerror(code));
  };
  const auto set = [&](CURLoption option, auto value) { check(curl.setopt(handle.get(), option, value)); };
  set(CURLOPT_ERRORBUFFER, &detail[0]);
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_FOLLOWLOCATION, 1L);
  set(CURLOPT_MAXREDIRS, max_redirects);
  set(CURLOPT_FAILONERROR, 1L);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_USERAGENT, "baregpu");
  set(CURLOPT_CONNECTTIMEOUT, patience_seconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, patience_seconds);
  set(CURLOPT_WRITEFUNCTION, static_cast<curl_write_callback>(receive));
  set(CURLOPT_WRITEDATA, &transfer);
  check(curl.perform(handle.get()));
  return std::move(transfer.body);
}

} // namespace baregpu::fw
