import type { OperationResult } from "@keelson/core";
import type { Usage } from "@keelson/session";

/** Where a replay first left its recording. */
export interface ReplayDifference {
  /**
   * `response`: a live model called or answered otherwise. `call`: a call is refused now, or no longer is. `arguments`:
   * it has others. `approval`: it needs approval now, or no longer does. `result`: a tool that ran gave another.
   * `ending`: the run ends sooner, later or otherwise.
   */
  readonly kind: "response" | "call" | "arguments" | "approval" | "result" | "ending";
  /** Counted from 1. Failed attempts are no turns. */
  readonly turn: number;
  /** Its place among the turn's calls, counted from 1. */
  readonly call?: number;
  readonly toolName?: string;
  /** What differs, in one sentence. */
  readonly message: string;
  readonly recorded: string;
  readonly now: string;
  /** If it is in a subagent's run: the calls that lead there, outermost first. `turn` and `call` are then that run's. */
  readonly within?: readonly {
    readonly turn: number;
    readonly call: number;
    readonly toolName: string;
    readonly runId: string;
  }[];
}

/** What a replay found. It is plain JSON. */
export interface ReplayReport {
  readonly sessionId: string;
  readonly runId: string;
  /** The first difference, if there is one. */
  readonly difference?: ReplayDifference;
  /** How many turns and calls were played, without those of subagents. */
  readonly turns: number;
  readonly calls: number;
  /** The text of the replay's last response, if its run completed. */
  readonly answer?: string;
  /** What a live model used. */
  readonly usage?: Usage;
  /** The names of the tools that really ran. */
  readonly ran: readonly string[];
  /** What the replay could not check, in sentences. */
  readonly unchecked: readonly string[];
  /** All of this for a person to read, with long values cut down to where they differ. */
  readonly summary: string;
}

const EXCERPT_CHARS = 200;
const LEAD_CHARS = 60;

/** How a run ended, to follow "The run". */
export function describeEnding({ kind, error }: Pick<OperationResult, "kind" | "error">): string {
  if (error) return `failed with ${error.code}: ${error.message}`;
  return kind === "completed" ? kind : `was ${kind}`;
}

/** A report with its summary. */
export function summarize(report: Omit<ReplayReport, "summary">): ReplayReport {
  const { runId, difference, turns, calls, answer, usage, ran, unchecked } = report;
  const lines = difference
    ? describeDifference(runId, difference)
    : [`Run ${runId} replays with no difference: ${count(turns, "turn")} and ${count(calls, "call")}.`];
  // "No difference" says nothing of the parts that the recording stood in for.
  if (!difference) {
    const tools = ran.length > 0 ? `Only these tools ran: ${ran.join(", ")}.` : "No tool ran.";
    lines.push(usage ? tools : `No model was asked, so no prompt or description was tried. ${tools}`);
  }
  if (difference && answer !== undefined && usage && !difference.now.endsWith(JSON.stringify(answer)))
    lines.push(`The replay went on, and answered ${excerpt(JSON.stringify(answer), 0)}`);
  if (usage)
    lines.push(`The model used ${count(usage.totalTokens, "token")}, for $${usage.cost.total.toFixed(4)}.`);
  lines.push(...unchecked.map((sentence) => `Not checked: ${sentence}`));
  // A model chooses some of the names in these lines, and a break in one could pass for a line of the report.
  const summary = lines.map((line) => line.replace(/[\p{Cc}\u2028\u2029]/gu, " ")).join("\n");
  return { ...report, summary };
}

function describeDifference(runId: string, difference: ReplayDifference): string[] {
  const { within = [], message, recorded, now } = difference;
  const places = [...within, difference].map(({ turn, call, toolName }) =>
    call === undefined ? `turn ${turn}` : `turn ${turn}, call ${call} (${excerpt(toolName ?? "", 0)})`,
  );
  let shared = 0;
  while (shared < recorded.length && recorded[shared] === now[shared]) shared++;
  const from = shared < EXCERPT_CHARS - LEAD_CHARS ? 0 : shared - LEAD_CHARS;
  return [
    `Run ${runId} first differs at ${places.join(", in that subagent's ")}.`,
    message,
    `  recorded: ${excerpt(recorded, from)}`,
    `  now:      ${excerpt(now, from)}`,
  ];
}

function excerpt(text: string, from: number): string {
  const to = from + EXCERPT_CHARS;
  return `${from > 0 ? "…" : ""}${text.slice(from, to).toWellFormed()}${to < text.length ? "…" : ""}`;
}

function count(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? "" : "s"}`;
}
