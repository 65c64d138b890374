// How the demo looks in a terminal.
import { styleText } from "node:util";
import { messageText } from "keelson";

const WIDTH = 78;

/** Colours text, if the output is a terminal that wants it. */
export const paint = (style, text) => styleText(style, text, { stream: process.stdout });

/** Prints a heading. */
export function heading(text) {
  console.log(`\n${paint("bold", `── ${text} `.padEnd(WIDTH, "─"))}\n`);
}

/** Prints where a lane stood when its session was opened. */
export function showSnapshot({ transcript, operation }) {
  if (!operation) return;
  const { id, status, streamingMessage, runningTools } = operation;
  row("magenta", "recovered", `run "${id}", ${status}, with ${transcript.length} messages`);
  if (streamingMessage) row("magenta", "", `half an answer: "${messageText(streamingMessage)}"`);
  for (const { toolName, partialResult } of runningTools) {
    row("magenta", "", `${toolName} was running: ${partialResult ? messageText(partialResult) : "no news"}`);
  }
  console.log();
}

let streaming = false;

/** Prints an event as it happens. */
export function showEvent(event) {
  switch (event.type) {
    case "message_update":
      if (event.frame.type !== "text_delta") return;
      process.stdout.write((streaming ? "" : label("green", "model")) + event.frame.delta);
      streaming = true;
      return;
    case "message_end":
      if (streaming) console.log();
      streaming = false;
      if (event.message.role === "user") row("bold", "user", messageText(event.message));
      return;
    case "retry_scheduled":
      return row("yellow", "keelson", "The half answer stays in the history. Asking the model again.");
    case "tool_start":
      return row("cyan", "call", `${event.toolName} ${event.args.path ?? ""}`.trim());
    case "tool_update":
      return row("dim", "progress", `${event.toolName}: ${messageText(event.partialResult)}`);
    case "tool_end":
      return row(
        event.result.isError ? "yellow" : "cyan",
        "result",
        `${event.toolName}: ${gist(event.result)}`,
      );
  }
}

/** The first clause of a result, or the size of a long one. */
function gist(result) {
  const lines = messageText(result).trim().split("\n");
  if (result.isError) return lines[0].split(":")[0];
  return lines.length > 1 ? `${lines.length} lines` : lines[0];
}

function row(style, name, text) {
  console.log(label(style, name) + text);
}

function label(style, name) {
  return `  ${paint(style, name.padEnd(11))}`;
}
