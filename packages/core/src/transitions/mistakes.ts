// A model that cannot write a call which its tools take would otherwise be paid to try until `maxTurns`.
import { messageText } from "@keelson/session";
import type { Draft } from "./draft.ts";
import { type Ending, failure } from "./end.ts";

const MAX_MISTAKEN_TURNS = 5;
const QUOTED_CHARS = 500;

/** Counts this turn, all of whose calls were mistakes. Any other turn breaks the row without a write of its own. */
export function countMistakenTurn(draft: Draft): void {
  const { tally } = draft.operation.state;
  const before = tally.mistakes?.turn === tally.turns - 1 ? tally.mistakes.count : 0;
  draft.amend({ tally: { ...tally, mistakes: { count: before + 1, turn: tally.turns } } });
}

/** How a run at its checkpoint ends, if its model has had its chances. Every call has its result by then. */
export function mistakesFailure(draft: Draft): Ending | undefined {
  if ((draft.operation.state.tally.mistakes?.count ?? 0) < MAX_MISTAKEN_TURNS) return undefined;
  const tip = draft.findEntry(draft.state.tipId ?? "");
  const last =
    tip?.type === "message" && tip.message.role === "toolResult"
      ? ` The last call, to ${tip.message.toolName}, was told: ${messageText(tip.message)}`
      : "";
  return failure(
    "invalid_tool_calls",
    `Every tool call was refused for ${MAX_MISTAKEN_TURNS} turns in a row. Prompt again, make the tools' schemas and descriptions clearer, or use another model.${last.slice(0, QUOTED_CHARS).toWellFormed()}`,
  );
}
