import type { SessionSummary } from "../src/client/index.ts";
import { when } from "./format.ts";
import { Badge } from "./parts.tsx";

type Standing = Pick<SessionSummary, "status"> & Partial<Pick<SessionSummary, "retryAt" | "lastRunFailed">>;

/** How a session or a lane stands. The stored status alone would hide a retry, a failure and a stop. */
export function SessionBadge({
  status,
  retryAt,
  lastRunFailed,
  lastRunStopped,
}: Standing & { lastRunStopped?: boolean }) {
  if (status === "idle" && lastRunStopped) return <Badge status="stopped" />;
  if (status === "resumable" && retryAt !== undefined)
    return <span class="badge warn retrying">retrying at {when(retryAt)}</span>;
  return <Badge status={status === "idle" && lastRunFailed ? "failed" : status} />;
}
