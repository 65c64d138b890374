import { isQuestion } from "@keelson/core/internal";
import { hasEnded, type OperationResult, type Outcome, type Wait } from "keelson";
import { nextTimerAt } from "keelson/hosting";
import { goOnAdvice } from "../command-line.ts";
import { EXIT } from "../errors.ts";
import { note, printJson } from "../output.ts";
import { stopRequested } from "../signals.ts";
import { oneLine } from "../text.ts";
import {
  describeResult,
  describeSuspension,
  describeTime,
  describeUsage,
  resultOf,
  wasCut,
} from "../view/describe.ts";
import { showProgress } from "../view/progress.ts";
import { plainScreen, type Screen } from "../view/screen.ts";
import { describeQuestion, describeWait, isListed, waitAdvice } from "../view/waits.ts";
import type { Launched } from "./launch.ts";
import { canMove } from "./runs.ts";
import { Stepper } from "./stepper.ts";

/**
 * Drives the command's runs and shows them, until they have all ended or wait, or it is interrupted.
 * @param begin Accepts the operation, if there is none yet.
 */
export async function follow(launched: Launched, begin?: () => Promise<unknown>): Promise<void> {
  const { harness, flags, runs } = launched;
  const screen = plainScreen();
  if (flags.json) {
    printJson({ type: "session", sessionId: flags.session });
    harness.events.on("*", printJson);
  } else {
    showProgress(harness, screen, (lane) => runs.answers(lane));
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
    const signalled = await Promise.race([stopped, driveRuns(launched, screen)]);
    if (signalled) {
      process.exitCode = signalled;
      screen.endText();
      screen.line(`${process.stderr.isTTY ? "\n" : ""}Interrupted.`, "yellow");
    }
    if (runs.open().length === 0) process.off("exit", advise);
    const dueAt = nextTimerAt(harness);
    if (dueAt !== undefined) note(`The session's next message is due at ${describeTime(dueAt)}.`, "dim");
  } finally {
    clearInterval(keepAlive);
  }
}

async function driveRuns({ harness, flags, runs }: Launched, screen: Screen): Promise<void> {
  const stepper = flags.step ? new Stepper(screen) : undefined;
  // A run can begin and end while another is being waited for, so endings are taken from the events.
  const ended: OperationResult[] = [];
  const stops = new Map<string, Outcome>();
  harness.events.on("*", (event) => {
    const result = resultOf(event);
    if (result && runs.answers(result.lane)) ended.push(result);
    if (event.type === "run_resume" && event.runId) stops.delete(event.runId);
  });
  const drive = async (lane: string) => ({
    lane,
    outcome: await runs.resume(lane, stepper && ((parked, first) => stepper.step(parked, first))),
  });
  const drives = new Map<string, ReturnType<typeof drive>>();
  // Answers would mix on the screen, and so would steps. Subagents work side by side.
  const takesTurns = (lane: string) => stepper !== undefined || runs.answers(lane);

  while (true) {
    for (const run of runs.open()) {
      if (drives.has(run.lane) || (stops.has(run.operationId) && !canMove(run))) continue;
      if (!takesTurns(run.lane) || ![...drives.keys()].some(takesTurns))
        drives.set(run.lane, drive(run.lane));
    }
    if (drives.size === 0) break;
    const { lane, outcome } = await Promise.race(drives.values());
    drives.delete(lane);
    for (const result of ended.splice(0)) reportOutcome(result, [], flags, screen);
    if (outcome?.kind === "action_required") return reportOutcome(outcome, [], flags, screen);
    if (outcome?.kind === "suspended") stops.set(outcome.runId, outcome);
  }
  const open = runs.open();
  // The waits of a background subagent are among those of a run that waits for it.
  const awaited = new Set(open.flatMap(({ waits }) => waits.map(({ lane }) => lane)));
  for (const { lane, operationId, waits } of open.filter(({ lane }) => !awaited.has(lane))) {
    if (!runs.answers(lane)) note(oneLine(`In the background, on lane ${lane}:`), "dim");
    reportOutcome(stops.get(operationId) as Outcome, waits, flags, screen);
  }
}

/** Says how an operation ended or what it waits for, and sets the exit code. */
export function reportOutcome(
  outcome: Outcome,
  waits: readonly Wait[],
  flags: Launched["flags"],
  screen: Screen,
): void {
  screen.endText();
  if (flags.json) printJson({ type: "outcome", sessionId: flags.session, outcome });
  if (!hasEnded(outcome)) {
    process.exitCode ||= EXIT.suspended;
    if (outcome.kind !== "suspended") return;
    note(describeSuspension(outcome), "yellow");
    for (const wait of waits.filter(isListed)) {
      note(`  ${isQuestion(wait) ? describeQuestion(wait) : describeWait(wait)}`, "bold");
      for (const advice of waitAdvice(wait, flags)) note(`    ${advice}`);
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
