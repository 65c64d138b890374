import { createInterface } from "node:readline";
import { setImmediate } from "node:timers/promises";
import { type ActionRequired, type AgentLane, type Outcome, unwrap } from "keelson";
import { styled } from "../output.ts";
import { describeAction } from "../view/describe.ts";
import type { Screen } from "../view/screen.ts";
import { entryLines, stateLines } from "../view/transcript.ts";

const KEYS = "Enter: step   c: continue   s: show the session   a: abort   q: quit";

/** Asks before each step of a manual drive. */
export class Stepper {
  readonly #screen: Screen;
  // The terminal edits the line itself, so Ctrl-C stays a signal.
  readonly #lines = createInterface({ input: process.stdin, terminal: false })[Symbol.asyncIterator]();
  #steps = 0;

  constructor(screen: Screen) {
    this.#screen = screen;
    screen.line(KEYS, "dim");
  }

  /** Steps until the operation ends or suspends. If the person quits, the outcome is the step that is parked. */
  async step(lane: AgentLane, first: Outcome): Promise<Outcome> {
    let outcome = first;
    while (outcome.kind === "action_required") {
      const key = await this.#ask(outcome);
      if (key === "q") break;
      if (key === "c") return unwrap(await lane.runToCompletion());
      if (key === "a") return unwrap(await lane.abort());
      if (key === "") {
        this.#steps++;
        outcome = unwrap(await lane.executeAction());
      } else if (key === "s") await this.#show(lane);
      else this.#screen.line(KEYS, "dim");
    }
    return outcome;
  }

  async #ask({ action }: ActionRequired): Promise<string> {
    // The last step's events are shown first.
    await setImmediate();
    this.#screen.endText();
    const question = styled(process.stderr, `step ${this.#steps + 1}: ${describeAction(action)}`, "cyan");
    process.stderr.write(`${question}${process.stdin.isTTY ? " > " : "\n"}`);
    const { done, value } = await this.#lines.next();
    return done ? "q" : value.trim().toLowerCase();
  }

  async #show(lane: AgentLane): Promise<void> {
    const { snapshot, unsubscribe } = await lane.watch();
    unsubscribe();
    const lines = [
      ...snapshot.transcript.flatMap((entry) => entryLines(entry, snapshot.configuration.model)),
      ...stateLines(snapshot),
    ];
    for (const line of lines) this.#screen.line(...line);
  }
}
