import { type ToolOutcome, type ToolOutput, textOutcome } from "@keelson/core/internal";
import { checkUsage, frozen, isContent, spellOutJson } from "@keelson/session";
import type { ToolResult } from "../tool.ts";

const RESULT_FIELDS = ["content", "details", "usage", "terminate", "isError"];

/**
 * Reads what a tool returned: text, a `ToolResult`, or other JSON, which becomes its text.
 * @throws InvalidInput if it cannot be stored.
 */
export function toToolOutcome(returned: unknown): ToolOutcome {
  const data: unknown = returned === undefined ? "" : spellOutJson(returned, "The result");
  if (!isToolResult(data))
    return textOutcome(typeof data === "string" ? data : JSON.stringify(data), returned instanceof Error);
  return frozen({
    content: typeof data.content === "string" ? [{ type: "text", text: data.content }] : data.content,
    details: data.details as ToolOutput["details"],
    isError: Boolean(data.isError),
    usage: data.usage ? checkUsage(data.usage) : undefined,
    terminate: Boolean(data.terminate) || undefined,
  });
}

/** Data with a `content` field of its own and other fields beside it, such as a file's, is not a result. */
function isToolResult(data: unknown): data is ToolResult {
  if (typeof data !== "object" || data === null || !("content" in data)) return false;
  const hasContent = typeof data.content === "string" || isContent(data.content);
  return hasContent && Object.keys(data).every((field) => RESULT_FIELDS.includes(field));
}
