// As much of HTTP/1.1 as a scraper of metrics needs: one request without a body on each connection.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "core/base/wait.h"
#include "core/os/file_descriptor.h"

namespace replayring {

struct HttpRequest {
  std::string method;
  std::string path;           // Without the query.
  std::string password = {};  // Of basic authentication.
};

struct HttpAnswer {
  std::string status;  // Such as "200 OK".
  std::string text;
};

// Reads a request from a socket that doesn't block, and sends its answer. It gives up when `wait` ends.
void AnswerHttpRequest(const FileDescriptor& socket, Wait& wait,
                       absl::FunctionRef<HttpAnswer(const HttpRequest&)> answer);

}  // namespace replayring
