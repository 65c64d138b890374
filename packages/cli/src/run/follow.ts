import { hasEnded, type Outcome, unwrap } from "keelson";
import { commandLine, goOnAdvice } from "../command-line.ts";
import { EXIT } from "../errors.ts";
import { note, printJson } from "../output.ts";
import { stopRequested } from "../signals.ts";
import { oneLine } from "../text.ts";
import {
  describeApproval,
  describeResult,
  describeSuspension,
  describeUsage,
  wasCut,
} from "../view/describe.ts";
import { showProgress } from "../view/progress.ts";
import { plainScreen, type Screen } from "../view/screen.ts";
import type { Launched } from "./launch.ts";
import { Stepper } from "./stepper.ts";

/**
 * Drives the lanes' operations in turn and shows them, until they end, suspend or are interrupted.
 * @param begin Accepts the operation, if there is none yet.
 */
export async function follow(
  launched: Launched,
  laneNames: readonly string[],
  begin?: () => Promise<unknown>,
): Promise<void> {
  const { harness, flags } = launched;
  const screen = plainScreen();
  if (flags.json) {
    printJson({ type: "session", sessionId: flags.session });
    harness.events.on("*", printJson);
  } else {
    showProgress(harness, screen, laneNames);
  }
  const stopped = stopRequested();
  await begin?.();
  if (!flags.json) screen.line(`Session ${oneLine(flags.session)}`, "dim");

  // On exit, so that it is also said when a tool takes the process down.
  const advise = () => screen.line(`The run is saved. ${goOnAdvice("resume", flags)}`);
  process.once("exit", advise);
  // A tool that waits on nothing would let Node end the process without a word.
  const keepAlive = setInterval(() => {}, 2 ** 30);
  try {
    const signalled = await Promise.race([stopped, driveLanes(launched, laneNames, screen)]);
    if (signalled) {
      process.exitCode = signalled;
      screen.endText();
      screen.line(`${process.stderr.isTTY ? "\n" : ""}Interrupted.`, "yellow");
    }
    const open = (await harness.lanes()).some(({ name, operation }) => operation && laneNames.includes(name));
    if (!open) process.off("exit", advise);
  } finally {
    clearInterval(keepAlive);
  }
}

async function driveLanes(launched: Launched, laneNames: readonly string[], screen: Screen): Promise<void> {
  const { harness, flags } = launched;
  const stepper = flags.step ? new Stepper(screen) : undefined;
  for (const name of laneNames) {
    const lane = await harness.lane(name);
    let outcome: Outcome;
    // The end of one run can accept the next, for a message that was sent meanwhile.
    do {
      outcome = unwrap(await lane.resume());
      if (stepper) outcome = await stepper.step(lane, outcome);
      reportOutcome(outcome, flags, screen);
    } while (hasEnded(outcome) && (await lane.inspectExecution()).operation);
    if (outcome.kind === "action_required") return;
  }
}

/** Says how an operation ended or what it waits for, and sets the exit code. */
export function reportOutcome(outcome: Outcome, flags: Launched["flags"], screen: Screen): void {
  const { store, session } = flags;
  screen.endText();
  if (flags.json) printJson({ type: "outcome", sessionId: session, outcome });
  if (!hasEnded(outcome)) {
    process.exitCode ||= EXIT.suspended;
    if (outcome.kind !== "suspended") return;
    note(describeSuspension(outcome), "yellow");
    for (const approval of outcome.reason === "approval" ? outcome.approvals : []) {
      note(`  ${describeApproval(approval)}`, "bold");
      for (const verb of ["approve", "deny"])
        note(`    ${commandLine([verb, approval.invocationId], { store, session })}`);
    }
  } else if (outcome.kind !== "completed") {
    process.exitCode = EXIT.failed;
    note(`keelson: ${describeResult(outcome)}`, "red");
  } else if (wasCut(outcome)) {
    process.exitCode = EXIT.failed;
    note("keelson: The answer is not whole. Raise the model's output limit, or ask it to go on.", "red");
  } else if (!flags.json) {
    const seconds = ((outcome.endedAt - outcome.startedAt) / 1000).toFixed(1);
    const { totalTokens, cost } = outcome.usage;
    note(
      `${outcome.operation === "compaction" ? "Compacted" : "Done"} in ${seconds} s, ${describeUsage(totalTokens, cost.total)}.`,
      "dim",
    );
  }
}
