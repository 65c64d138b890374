import type { DrivePermissions } from "@keelson/core/internal";
import { checkFlags, checkName, checkOptions } from "@keelson/session";

/** What `drive` takes. */
export interface DriveOptions {
  readonly operationId: string;
  /** Sleeps through a retry wait of any length, instead of suspending. */
  readonly waitForRetry?: boolean;
  /** Allows one poll of a deferred response. */
  readonly pollDeferred?: boolean;
}

/** An admission or an open operation can be passed as it is, so its other fields are allowed. */
type OtherFields = Record<"lane" | "kind" | "startedAt" | "status" | "missing" | "parent", unknown>;

/** The operation that the options name, and what they let its drive do. @throws InvalidInput */
export function checkDriveOptions(options: DriveOptions): {
  operationId: string;
  permissions: DrivePermissions;
} {
  const { lane, kind, startedAt, status, missing, parent, ...own } = options as DriveOptions & OtherFields;
  checkOptions(own, "drive", ["operationId", "waitForRetry", "pollDeferred"]);
  checkFlags(own, "waitForRetry", "pollDeferred");
  return {
    operationId: checkName(options.operationId, "operationId"),
    permissions: {
      retryWait: options.waitForRetry ? "always" : "never",
      pollDeferred: options.pollDeferred === true,
    },
  };
}
