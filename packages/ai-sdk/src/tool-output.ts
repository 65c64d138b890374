import { type InputContent, spellOutJson } from "@keelson/session";
import type { ToolResultPart } from "ai";
import type { ToolResult } from "keelson";

type ModelOutput = ToolResultPart["output"];
type Part = Extract<ModelOutput, { type: "content" }>["value"][number];

/**
 * What `execute` returned, as a result. It is always data, even if it looks like one of Keelson's results.
 * @param shown What `toModelOutput` made of it. The output itself is then kept in `details`.
 */
export function toToolResult(output: unknown, shown?: ModelOutput): ToolResult {
  if (!shown) return asContent(output);
  const details = asDetails(output);
  if (shown.type === "content") return { content: shown.value.map(toBlock), details };
  if (shown.type === "execution-denied")
    return { content: shown.reason ?? "The call was denied.", details, isError: true };
  return { ...asContent(shown.value), details, isError: shown.type.startsWith("error") };
}

function asContent(value: unknown): ToolResult {
  if (typeof value === "string") return { content: value };
  return { content: JSON.stringify(spellOutJson(value ?? null, "The result")), json: true };
}

// The model has its result, and must not lose it because the rest cannot be stored.
function asDetails(output: unknown): unknown {
  try {
    return spellOutJson(output ?? null, "The output");
  } catch (error) {
    return { error };
  }
}

function toBlock(part: Part): InputContent {
  if (part.type === "text") return { type: "text", text: part.text };
  if ("data" in part) {
    const source = typeof part.data === "string" ? ({ type: "data", data: part.data } as const) : part.data;
    if (source.type === "text") return { type: "text", text: source.text };
    if (source.type === "data") {
      const { data: bytes } = source;
      const data = typeof bytes === "string" ? bytes : Buffer.from(new Uint8Array(bytes)).toString("base64");
      const mimeType = part.mediaType;
      if (mimeType.startsWith("image")) return { type: "image", data, mimeType };
      return { type: "file", data, mimeType, filename: "filename" in part ? part.filename : undefined };
    }
  }
  const kind = part.type === "file" ? `file ${part.data.type}` : part.type;
  throw new Error(
    `Its toModelOutput gave a ${kind} part, which Keelson cannot store. Give text, or the file's data.`,
  );
}
