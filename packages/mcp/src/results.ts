import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/client";
import type { ImageContent, TextContent, ToolResult } from "keelson";

/** A provider refuses a request that holds any other kind of image, and would go on refusing. */
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** An MCP result as a tool result. Structured content becomes its details. The text of an error is redacted. */
export function toToolResult(
  { content, structuredContent, isError }: CallToolResult,
  redact: (text: string) => string,
): ToolResult {
  const blocks = content.map(toBlock);
  if (blocks.length === 0 && structuredContent !== undefined)
    blocks.push(text(JSON.stringify(structuredContent)));
  if (!isError) return { content: blocks, details: structuredContent, isError };
  const details =
    structuredContent &&
    JSON.parse(JSON.stringify(structuredContent), (_, item) =>
      typeof item === "string" ? redact(item) : item,
    );
  return {
    content: blocks.map((block) => (block.type === "text" ? text(redact(block.text)) : block)),
    details,
    isError,
  };
}

/** What the model is told of a call that may have run. */
export function outcomeUnknown(why: string): string {
  return `The outcome of this call is unknown: the MCP server did not answer (${why}).`;
}

function toBlock(block: ContentBlock): TextContent | ImageContent {
  switch (block.type) {
    case "text":
      return text(block.text);
    case "image":
    case "audio":
      return binary(block.data, block.mimeType, block.type);
    case "resource_link":
      return text(`Resource ${block.name}: ${block.uri}`);
    case "resource": {
      const { resource } = block;
      if ("text" in resource) return text(`Resource ${resource.uri}:\n${resource.text}`);
      return binary(
        resource.blob,
        resource.mimeType ?? "application/octet-stream",
        `resource ${resource.uri}`,
      );
    }
  }
}

function binary(data: string, mimeType: string, what: string): TextContent | ImageContent {
  return IMAGE_TYPES.includes(mimeType)
    ? { type: "image", data, mimeType }
    : text(`[${what} (${mimeType}) cannot be shown]`);
}

function text(text: string): TextContent {
  return { type: "text", text };
}
