import { earliest, isQuestion, questionId } from "@keelson/core/internal";
import {
  type AgentHarness,
  type Attribution,
  errorMessage,
  type HarnessEvent,
  MAIN_LANE,
  type Question,
  type Wait,
} from "keelson";
import { deliverDue, nextTimerAt } from "keelson/hosting";
import { give } from "../recipient.ts";
import { canMove, type OpenRun, type Runs, wakeTime } from "../run/runs.ts";
import { oneLine, safeJson } from "../text.ts";
import { describeContent, describeResult, describeSuspension, resultOf, wasCut } from "../view/describe.ts";
import type { Screen } from "../view/screen.ts";
import { describeQuestion, describeWait, isListed } from "../view/waits.ts";
import { commandFor } from "./read-line.ts";

/** What the next line that is typed will do: start a run, steer one, or answer this call. */
export type Mode = "prompt" | "steer" | Question;

/** What a conversation tells whoever shows it. */
export interface ConversationView extends Screen {
  setMode(mode: Mode): void;
  /** Gives the person a line to edit. */
  suggest(line: string): void;
}

const MAX_TIMER_MS = 2 ** 31 - 1;
const NEWS: readonly HarnessEvent["type"][] = ["run_start", "operation_update", "timer_update"];
const ASKS_TO_EDIT = /^\s*e(?:dit)?\s*$/i;

/** Turns lines of input into commands, and keeps the runs going. */
export class Conversation {
  /** Whether any run has failed, or had its answer cut. */
  failed = false;
  readonly #harness: AgentHarness;
  readonly #runs: Runs;
  readonly #view: ConversationView;
  readonly #speaker: Attribution;
  /** The call that a line answers. It has been shown. */
  #asked: Question | undefined;
  /** The lines that have told of the other waits which are still open. */
  #told = new Set<string>();
  #timer: NodeJS.Timeout | undefined;

  constructor(harness: AgentHarness, runs: Runs, view: ConversationView, speaker: Attribution) {
    this.#harness = harness;
    this.#runs = runs;
    this.#view = view;
    this.#speaker = speaker;
    harness.events.on("*", (event) => this.#hear(event));
    this.#refresh();
  }

  /** Takes a line. It resolves when every run has ended, or waits for something. */
  async submit(text: string): Promise<void> {
    if (text.trim() === "") return;
    const asked = this.#asked;
    if (asked?.kind === "approval" && ASKS_TO_EDIT.test(text))
      return this.#view.suggest(`e ${safeJson(asked.args)}`);
    await this.#give(text, asked).catch((error) => this.#view.line(oneLine(errorMessage(error)), "red"));
    await this.drive();
  }

  /** Aborts the run, and gives back the messages that the model had not seen. */
  async abort(): Promise<string[]> {
    if (!this.#main()) return [];
    const result = await this.#harness.abort();
    const { steer = [], followUp = [] } = (result.ok && result.value.drained) || {};
    return [...steer, ...followUp].map(({ message }) => describeContent(message));
  }

  /** Goes on with all that is due, until nothing is. Calls that overlap join the same drives. */
  async drive(): Promise<void> {
    await deliverDue(this.#harness);
    for (let runs = this.#runs.open(); runs.length > 0; runs = this.#runs.open().filter(canMove))
      await Promise.all(runs.map(({ lane }) => this.#runs.resume(lane)));
    this.#refresh();
  }

  async #give(text: string, asked: Question | undefined): Promise<void> {
    const command = commandFor(text, asked);
    await give(this.#harness, command.kind === "send" ? { ...command, ...this.#speaker } : command);
    if (command.kind === "signal") this.#view.line(`Sent the signal ${safeJson(command.name)}.`, "dim");
    if (command.kind !== "send") return;
    const [wait] = this.#main()?.waits.filter(isListed) ?? [];
    if (wait) this.#view.line(queuedBehind(wait), "dim");
  }

  #main(): OpenRun | undefined {
    return this.#runs.open().find(({ lane }) => lane === MAIN_LANE);
  }

  #hear(event: HarnessEvent): void {
    const result = event.lane === MAIN_LANE && resultOf(event);
    if (result) {
      const { kind } = result;
      this.failed ||= kind === "failed" || wasCut(result);
      if (kind !== "completed") this.#view.line(describeResult(result), kind === "failed" ? "red" : "yellow");
    }
    if (
      event.type === "run_suspend" &&
      event.lane === MAIN_LANE &&
      !["approval", "waiting"].includes(event.reason)
    )
      this.#view.line(describeSuspension(event), "yellow");
    if (resultOf(event) || NEWS.includes(event.type)) this.#refresh();
  }

  /** Shows what the runs have come to wait for, and sets the one timer for whatever is due next. */
  #refresh(): void {
    const runs = this.#runs.open();
    const waits = runs.flatMap(({ waits }) => waits).filter(isListed);
    const lines = new Set(waits.filter((wait) => !isQuestion(wait)).map(noticeOf));
    for (const line of lines) if (!this.#told.has(line)) this.#view.line(line, "yellow");
    this.#told = lines;

    // A question that is on the screen stays until it is over, so that a line cannot answer another.
    const questions = waits.filter(isQuestion);
    const shown = this.#asked && questionId(this.#asked);
    const same = questions.find((question) => questionId(question) === shown);
    this.#asked = same ?? questions[0];
    if (this.#asked && !same) {
      const needs = this.#asked.kind === "approval" ? "approval" : "an answer";
      this.#view.line(`Needs ${needs}: ${describeQuestion(this.#asked)}`, "yellow");
    }
    this.#view.setMode(this.#asked ?? (this.#main() ? "steer" : "prompt"));

    clearTimeout(this.#timer);
    const dueAt = earliest([nextTimerAt(this.#harness), ...runs.map(wakeTime)]);
    if (dueAt === undefined) return;
    const delayMs = Math.min(dueAt - Date.now(), MAX_TIMER_MS);
    // What stops a drive is a fault or a close, and the chat hears of both.
    this.#timer = setTimeout(() => this.drive().catch(() => {}), Math.max(delayMs, 0));
  }
}

function noticeOf(wait: Wait): string {
  const how = wait.kind === "signal" ? ` To send it: /signal ${safeJson(wait.name)}` : "";
  return `The run is ${describeWait(wait)}.${how}`;
}

function queuedBehind({ kind }: Wait): string {
  const rest =
    kind === "approval" ? "The call still needs a y or an n." : "It is read when the wait is over.";
  return `That is queued for the model. ${rest}`;
}
