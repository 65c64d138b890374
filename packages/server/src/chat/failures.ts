import type { OperationResult } from "keelson";

/** The chats that follow one run hear of its end at about the same time, so only the latest runs are remembered. */
const REMEMBERED_RUNS = 1000;

/** A run failed, and its chat was shown only the code. */
class RunFailed extends Error {
  override readonly name = "RunFailed";
}

/** Gives a function that reports why a run failed, once however many requests show it. */
export function failureReporter(report: (error: unknown) => void) {
  const reported = new Set<string>();
  return (sessionId: string, { runId, error }: OperationResult): void => {
    const run = `Run ${runId} of session ${JSON.stringify(sessionId)}`;
    if (!error || reported.has(run)) return;
    reported.add(run);
    const [oldest = run] = reported;
    if (reported.size > REMEMBERED_RUNS) reported.delete(oldest);
    report(new RunFailed(`${run} failed (${error.code}): ${error.message}`));
  };
}
