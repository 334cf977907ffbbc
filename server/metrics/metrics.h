// The server's figures as Prometheus metrics. docs/monitoring.md lists them.
#pragma once

#include <prometheus/metric_family.h>

#include <cstdint>
#include <vector>

#include "core/request/stats.h"

namespace replayring {

std::vector<prometheus::MetricFamily> ToMetrics(const ServerStats& stats, int64_t connections, int64_t resident_bytes);

}  // namespace replayring
