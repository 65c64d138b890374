import { type LaneEventFields, modelName } from "@keelson/core/internal";
import type { AgentHarness } from "@keelson/runtime";

/** A run is waiting out its provider's outage. Nothing has failed yet: the host goes on trying. */
export class ProviderUnavailable extends Error {
  override readonly name = "ProviderUnavailable";
  readonly lane: string;
  readonly nextAttemptAt: number;
  /** When the run fails, if the outage is not over by then. */
  readonly giveUpAt: number;

  constructor(lane: string, { nextAttemptAt, error }: LaneEventFields["retry_scheduled"], giveUpAt: number) {
    super(
      `The run on lane ${JSON.stringify(lane)} is waiting for its provider. It tries again at ${isoTime(nextAttemptAt)}, and gives up at ${isoTime(giveUpAt)}. The cause: ${error}`,
    );
    this.lane = lane;
    this.nextAttemptAt = nextAttemptAt;
    this.giveUpAt = giveUpAt;
  }
}

/** Reports a fallback that is of no use, and each run whose outage has become a long one. */
export function reportOutages(harness: AgentHarness, report: (error: Error) => void): void {
  harness.events.on("fallback_failed", ({ lane, model, error }) => {
    const run = `The run on lane ${JSON.stringify(lane)}`;
    report(new Error(`${run} cannot use its fallback ${modelName(model)}. The cause: ${error}`));
  });
  harness.events.on("retry_scheduled", (event) => {
    const { lane, attempt, maxAttempts, giveUpAt } = event;
    // Its later attempts would only flood the log.
    if (giveUpAt !== undefined && attempt <= maxAttempts + 1)
      report(new ProviderUnavailable(lane, event, giveUpAt));
  });
}

function isoTime(unixMs: number): string {
  return new Date(unixMs).toISOString();
}
