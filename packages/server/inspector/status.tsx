import type { SessionSummary } from "../src/client/index.ts";
import { when } from "./format.ts";
import { Badge } from "./parts.tsx";

interface Standing extends Partial<Pick<SessionSummary, "retryAt" | "lastRunFailed">> {
  readonly status: string;
  readonly lastRunStopped?: boolean;
}

/** How a session, a lane or a run stands. The stored status alone would hide a retry, a failure and a stop. */
export function SessionBadge({ status, retryAt, lastRunFailed, lastRunStopped }: Standing) {
  if (status === "idle" && lastRunStopped) return <Badge status="stopped" />;
  if (status === "resumable" && retryAt !== undefined)
    return <span class="badge warn retrying">retrying at {when(retryAt)}</span>;
  return <Badge status={status === "idle" && lastRunFailed ? "failed" : status} />;
}
