import {
  type AgentHarness,
  errorMessage,
  type HarnessEvent,
  MAIN_LANE,
  NothingToResume,
  type PendingApproval,
} from "keelson";
import { openRuns } from "keelson/hosting";
import { userName } from "../commands/decide.ts";
import { oneLine } from "../text.ts";
import {
  describeApproval,
  describeContent,
  describeResult,
  describeSuspension,
  wasCut,
} from "../view/describe.ts";
import type { Screen } from "../view/screen.ts";

/** What the next line that is typed will do: start a run, steer one, or decide this call. */
export type Mode = "prompt" | "steer" | PendingApproval;

/** What a conversation tells whoever shows it. */
export interface ConversationView extends Screen {
  setMode(mode: Mode): void;
}

const MAX_TIMER_MS = 2 ** 31 - 1;

/** Turns lines of input into prompts, steering and decisions, and keeps the main lane's run going. */
export class Conversation {
  /** Whether any run has failed, or had its answer cut. */
  failed = false;
  readonly #harness: AgentHarness;
  readonly #view: ConversationView;
  #busy: boolean;
  #approvals: readonly PendingApproval[];
  /** The call that a `y` decides. It has been shown. */
  #asked: PendingApproval | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(
    harness: AgentHarness,
    view: ConversationView,
    busy: boolean,
    approvals: readonly PendingApproval[],
  ) {
    this.#harness = harness;
    this.#view = view;
    this.#busy = busy;
    this.#approvals = approvals;
    harness.events.on("*", (event) => this.#hear(event));
    this.#refresh();
  }

  /** Takes a line. It resolves when the run has ended, or waits for something. */
  async submit(text: string): Promise<void> {
    if (text.trim() === "") return;
    const answer = this.#asked && /^(?:(y|yes)|(?:n|no)(?:[\s,:]+(.*))?)$/is.exec(text.trim());
    const by = userName();
    const id = this.#asked?.invocationId ?? "";
    const result = await (!answer
      ? this.#harness.send(text, { whenBusy: "steer", drive: false })
      : answer[1]
        ? this.#harness.approve(id, { by })
        : this.#harness.deny(id, { by, reason: answer[2] || undefined }));
    if (!result.ok) this.#view.line(oneLine(errorMessage(result.error)), "red");
    else if (!answer && this.#asked)
      this.#view.line("That is queued for the model. The call still needs a y or an n.", "dim");
    await this.drive();
  }

  /** Aborts the run, and gives back the messages that the model had not seen. */
  async abort(): Promise<string[]> {
    if (!this.#busy) return [];
    const result = await this.#harness.abort();
    const { steer = [], followUp = [] } = (result.ok && result.value.drained) || {};
    return [...steer, ...followUp].map(({ message }) => describeContent(message));
  }

  /** Goes on with the run, if there is one. Calls that overlap join the same drive. */
  async drive(): Promise<void> {
    while (true) {
      clearTimeout(this.#timer);
      const result = await this.#harness.resume();
      if (!result.ok) {
        if (result.error instanceof NothingToResume) return;
        throw result.error;
      }
      if (result.value.kind === "suspended") return this.#wakeLater();
    }
  }

  #wakeLater(): void {
    const run = openRuns(this.#harness).find(({ lane }) => lane === MAIN_LANE);
    clearTimeout(this.#timer);
    // A blocked run is due, but this process will never have what it lacks.
    if (run?.dueAt === undefined || run.status === "blocked") return;
    const delayMs = Math.min(run.dueAt - Date.now(), MAX_TIMER_MS);
    // What stops a drive is a fault or a close, and the chat hears of both.
    this.#timer = setTimeout(() => this.drive().catch(() => {}), Math.max(delayMs, 0));
  }

  #hear(event: HarnessEvent): void {
    if (event.type === "approval_requested") this.#approvals = [...this.#approvals, event];
    else if (event.type === "approval_decided" || event.type === "tool_end") {
      this.#approvals = this.#approvals.filter(({ invocationId }) => invocationId !== event.invocationId);
    } else if (event.lane !== MAIN_LANE) return;
    else if (event.type === "run_start") this.#busy = true;
    else if (event.type === "operation_abort") this.#approvals = [];
    else if (event.type === "run_suspend" && event.reason !== "approval") {
      this.#view.line(describeSuspension(event), "yellow");
    } else if ("result" in event && event.result) {
      const { kind } = event.result;
      this.#busy = false;
      this.#approvals = [];
      this.failed ||= kind === "failed" || wasCut(event.result);
      if (kind !== "completed")
        this.#view.line(describeResult(event.result), kind === "failed" ? "red" : "yellow");
    } else return;
    this.#refresh();
  }

  #refresh(): void {
    const [first] = this.#approvals;
    if (first && first !== this.#asked)
      this.#view.line(`Needs approval: ${describeApproval(first)}`, "yellow");
    this.#asked = first;
    this.#view.setMode(first ?? (this.#busy ? "steer" : "prompt"));
  }
}
