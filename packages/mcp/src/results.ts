import { isDeepStrictEqual } from "node:util";
import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/client";
import type { InputContent, TextContent, ToolResult } from "keelson";
import { compileSchema } from "keelson/hosting";
import { RESULT_REFUSED, resultLost } from "./failures.ts";

/** A provider refuses a request that holds any other kind of image, and would go on refusing. */
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const TEXT_TYPE = /^text\/|[/+](?:json|xml|yaml)$/;
const FILE_TYPE = /^audio\/|^application\/pdf$/;

/** What a result is read with. */
interface Reader {
  readonly outputSchema: object | undefined;
  /** Whether the lane's model does. For any other, a file would make a good result an error. */
  readonly takesFiles: boolean;
  redact(text: string): string;
}

/** An MCP result as a tool result. Structured content also becomes its details. The text of an error is redacted. */
export function toToolResult(
  { content, structuredContent, isError }: CallToolResult,
  { outputSchema, takesFiles, redact }: Reader,
): ToolResult {
  const blocks = content.flatMap((block) => toBlocks(block, takesFiles));
  if (structuredContent !== undefined && !blocks.some((block) => spells(block, structuredContent)))
    blocks.push(text(JSON.stringify(structuredContent)));
  if (!isError) {
    const problem = outputSchema && mismatch(structuredContent, outputSchema);
    if (problem)
      blocks.push(text(`The tool did run. Its result does not match its own output schema: ${problem}`));
    return { content: blocks, details: structuredContent, isError };
  }
  const details =
    structuredContent &&
    JSON.parse(JSON.stringify(structuredContent), (_, item) =>
      typeof item === "string" ? redact(item) : item,
    );
  const safe = (said: string) => text(RESULT_REFUSED.test(said) ? resultLost(redact(said)) : redact(said));
  return {
    content: blocks.map((block) => (block.type === "text" ? safe(block.text) : block)),
    details,
    isError,
  };
}

/** Whether the model can read `data` in this block already. Python's SDK wraps a plain value as `{ result }`. */
function spells(block: InputContent, data: unknown): boolean {
  if (block.type !== "text") return false;
  const isData = (value: unknown) =>
    isDeepStrictEqual(value, data) || isDeepStrictEqual({ result: value }, data);
  try {
    return isData(block.text) || isData(JSON.parse(block.text));
  } catch {
    return false;
  }
}

function mismatch(data: unknown, outputSchema: object): string | undefined {
  if (data === undefined) return "it has no structured content.";
  try {
    const parsed = compileSchema(outputSchema, "The output schema").parseNow?.(data);
    return parsed?.ok ? undefined : parsed?.error;
  } catch {
    // A schema that cannot be read says nothing against the result.
    return undefined;
  }
}

function toBlocks(block: ContentBlock, takesFiles: boolean): InputContent | InputContent[] {
  switch (block.type) {
    case "text":
      return text(block.text);
    case "image":
    case "audio":
      return binary(block.data, block.mimeType, block.type, takesFiles);
    case "resource_link": {
      const about = [block.mimeType, block.description].filter(Boolean).join(", ");
      return text(`Resource ${block.name}: ${block.uri}${about && ` (${about})`}`);
    }
    case "resource": {
      const { resource } = block;
      if ("text" in resource) return text(`Resource ${resource.uri}:\n${resource.text}`);
      return binary(
        resource.blob,
        resource.mimeType ?? "application/octet-stream",
        `resource ${resource.uri}`,
        takesFiles,
      );
    }
  }
}

function binary(
  data: string,
  contentType: string,
  what: string,
  takesFiles: boolean,
): InputContent | InputContent[] {
  const mimeType = contentType.replace(/\s*;.*/s, "").toLowerCase();
  if (IMAGE_TYPES.includes(mimeType)) return { type: "image", data, mimeType };
  if (TEXT_TYPE.test(mimeType)) return text(`[${what} (${mimeType})]\n${Buffer.from(data, "base64")}`);
  if (takesFiles && FILE_TYPE.test(mimeType))
    return [text(`[${what} (${mimeType})]`), { type: "file", data, mimeType }];
  return text(`[${what} (${mimeType}) cannot be shown]`);
}

function text(text: string): TextContent {
  return { type: "text", text };
}
