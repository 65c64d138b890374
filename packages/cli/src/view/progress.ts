import {
  type AgentHarness,
  type AssistantMessage,
  type Frame,
  type HarnessEvent,
  messageText,
  modelName,
} from "keelson";
import { oneLine } from "../text.ts";
import { BRIEF_CHARS, describeAttempt, describeCall, describeContent, describeResult } from "./describe.ts";
import type { Screen } from "./screen.ts";

/** A tool's updates are shown at most this often. */
const UPDATE_INTERVAL_MS = 200;

/**
 * Shows what a harness does, as it happens.
 * @param speaks Whether a lane's text is the answer. Of any other, such as a subagent's, only the tools are shown.
 */
export function showProgress(harness: AgentHarness, screen: Screen, speaks: (lane: string) => boolean): void {
  const progress = new Progress(screen, speaks);
  harness.events.on("*", (event) => progress.show(event));
}

class Progress {
  readonly #screen: Screen;
  readonly #speaks: (lane: string) => boolean;
  /** The block of the response that was shown last. */
  #block: number | undefined;
  #spoke = false;
  /** The calls that have just shown an update, each with the one that waits its turn. */
  readonly #updates = new Map<string, string | undefined>();

  constructor(screen: Screen, speaks: (lane: string) => boolean) {
    this.#screen = screen;
    this.#speaks = speaks;
  }

  show(event: HarnessEvent): void {
    const speaks = event.lane === undefined || this.#speaks(event.lane);
    const indent = speaks ? "" : "    ";
    const line: Screen["line"] = (text, style) =>
      this.#screen.line(indent + oneLine(text, 2 * BRIEF_CHARS), style);
    switch (event.type) {
      case "message_update":
        if (speaks) this.#frame(event.frame);
        break;
      case "message_end":
        if (speaks && event.message.role === "assistant") this.#endResponse(event.message);
        break;
      case "tool_start":
        line(`→ ${describeCall(event.toolName, event.args, BRIEF_CHARS)}`, "dim");
        break;
      case "tool_update": {
        // An update holds all the output so far, so its news is at the end.
        const text = describeContent(event.partialResult).trimEnd();
        const news = oneLine(text.slice(text.lastIndexOf("\n") + 1), BRIEF_CHARS);
        if (news) this.#update(event.invocationId, `${indent}  ${event.toolName}: ${news}`);
        break;
      }
      case "tool_end": {
        const { isError } = event.result;
        this.#updates.delete(event.invocationId);
        const text = oneLine(describeContent(event.result), BRIEF_CHARS);
        line(`${isError ? "✗" : "✓"} ${event.toolName}${text && `: ${text}`}`, isError ? "red" : "dim");
        break;
      }
      case "retry_scheduled": {
        const seconds = Math.max(0, Math.ceil((event.nextAttemptAt - Date.now()) / 1000));
        line(`Attempt ${describeAttempt(event)} in ${seconds} s, after: ${event.error}`, "yellow");
        break;
      }
      case "model_fallback":
        if (event.error) line(`Falling back on ${modelName(event.to)}, after: ${event.error}`, "yellow");
        else line(`Asking ${modelName(event.to)}, since ${modelName(event.from)} has just failed.`, "dim");
        break;
      case "fallback_failed":
        line(`The fallback ${modelName(event.model)} cannot be used: ${event.error}`, "red");
        break;
      case "history_adapted":
        line(
          `After a refusal, ${modelName(event.model)} is shown a changed history: ${event.description}.`,
          "yellow",
        );
        break;
      case "compaction_start":
        line("Summarising the older history…", "dim");
        break;
      case "compaction_end":
        if (event.outcome === "failed" && !event.result) line("The summary failed.", "yellow");
        break;
      case "run_end":
        if (event.result.reportsTo)
          line(`In the background, on lane ${event.lane}: ${describeResult(event.result)}`, "dim");
        break;
      case "wait_error":
        line(`${event.toolName} goes on waiting: ${event.error}`, "yellow");
        break;
      case "handler_error":
        line(`A handler of ${event.handler} threw: ${event.error}`, "yellow");
        break;
    }
  }

  #frame(frame: Frame): void {
    if (frame.contentIndex !== this.#block && frame.type === "thinking_delta" && !this.#spoke) {
      this.#screen.line("Thinking…", "dim");
    }
    this.#block = frame.contentIndex;
    // A program that reads the output cannot tell a response that broke off from the retry after it.
    if (frame.type !== "text_delta" || !process.stdout.isTTY) return;
    this.#spoke = true;
    this.#screen.text(frame.delta);
  }

  #endResponse(message: AssistantMessage): void {
    // A response is shown whole if it arrived so, as a deferred one does, or was held back from a pipe.
    const usable = message.stopReason !== "error" && message.stopReason !== "aborted";
    if (usable && !this.#spoke) this.#screen.text(messageText(message));
    this.#screen.endText();
    if (message.stopReason === "length")
      this.#screen.line("The answer was cut at the output limit.", "yellow");
    this.#spoke = false;
    this.#block = undefined;
  }

  #update(invocationId: string, text: string): void {
    const resting = this.#updates.has(invocationId);
    this.#updates.set(invocationId, resting ? text : undefined);
    if (resting) return;
    this.#screen.line(text, "dim");
    setTimeout(() => {
      const next = this.#updates.get(invocationId);
      this.#updates.delete(invocationId);
      if (next !== undefined && next !== text) this.#update(invocationId, next);
    }, UPDATE_INTERVAL_MS);
  }
}
