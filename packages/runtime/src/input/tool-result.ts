import { type ToolOutcome, type ToolOutput, textOutcome } from "@keelson/core/internal";
import { checkUsage, frozen, isContent, messageText, spellOutJson } from "@keelson/session";
import type { ToolResult } from "../tool.ts";

const RESULT_FIELDS = ["content", "details", "usage", "terminate", "isError", "json"];

/**
 * Reads what a tool returned: text, a `ToolResult`, or other JSON, which becomes its text.
 * @throws InvalidInput if it cannot be stored.
 */
export function toToolOutcome(returned: unknown): ToolOutcome {
  const data: unknown = returned === undefined ? "" : spellOutJson(returned, "The result");
  if (typeof data === "string") return textOutcome(data, returned instanceof Error);
  if (returned instanceof Error) return textOutcome(JSON.stringify(data), true);
  if (!isToolResult(data)) return frozen({ ...textOutcome(JSON.stringify(data), false), json: true });
  return frozen({
    content: typeof data.content === "string" ? [{ type: "text", text: data.content }] : data.content,
    details: data.details as ToolOutput["details"],
    json: data.json,
    isError: Boolean(data.isError),
    usage: data.usage ? checkUsage(data.usage) : undefined,
    terminate: Boolean(data.terminate) || undefined,
  });
}

/** Data with a `content` field of its own and other fields beside it, such as a file's, is not a result. */
function isToolResult(data: unknown): data is ToolResult {
  if (typeof data !== "object" || data === null || !("content" in data)) return false;
  const hasContent = typeof data.content === "string" || isContent(data.content);
  if (!hasContent || !Object.keys(data).every((field) => RESULT_FIELDS.includes(field))) return false;
  return !("json" in data) || (data.json === true && holdsJson(data as ToolResult));
}

/** Whether a result's text is JSON that could itself be stored. */
export function holdsJson(result: Pick<ToolResult, "content">): boolean {
  try {
    spellOutJson(JSON.parse(messageText(result)), "The result");
    return true;
  } catch {
    return false;
  }
}
