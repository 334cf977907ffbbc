// The calls that open, renew and close a writer's lease. The table's lock is held during each.
#pragma once

#include "core/table/table_state.h"

namespace replayring {

absl::StatusOr<LeaseState> OpenLease(TableState& state, const LeaseRequest& request, bool existing_only);
// Fails if the table is closed, or the writer has no lease.
absl::StatusOr<Leases::Lease*> RenewLease(TableState& state, uint64_t writer_id);
// Waits until nobody is copying the rows whose flags it changes.
absl::Status CloseLease(TableState& state, uint64_t writer_id, bool expired, Wait& wait);

}  // namespace replayring
