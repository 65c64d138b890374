// A block's provider metadata is stored, as JSON, in the field for its signature. The projection leaves a signature
// only for the model and `api` that made it. No other source has an `api` like ours, so none is sent another's.
import type { Model } from "@keelson/core";
import type { AssistantMessage, InputContent, Message, ToolResultMessage } from "@keelson/session";
import type { PromptMessage } from "./sdk-types.ts";

type Content<Role> = Extract<PromptMessage, { role: Role }>["content"];
type Target = Pick<Model, "api" | "provider" | "id">;

/** A valid history as the AI SDK's messages for `model`. */
export function toPrompt(messages: readonly Message[], model: Target): PromptMessage[] {
  const prompt: PromptMessage[] = [];
  let results: Content<"tool"> = [];
  let attached: Content<"user"> = [];
  for (const [index, message] of messages.entries()) {
    if (message.role === "user") {
      const { content } = message;
      const parts = typeof content === "string" ? [{ type: "text", text: content } as const] : content;
      prompt.push({ role: "user", content: parts.map(inputPart) });
    } else if (message.role === "assistant") {
      const own =
        message.api === model.api && message.provider === model.provider && message.model === model.id;
      prompt.push({ role: "assistant", content: responseParts(message, own) });
    } else {
      const { toolCallId, toolName, content } = message;
      const media = content.filter(({ type }) => type !== "text").map(inputPart);
      // In OpenAI's chat format a result can only be text, and the SDK would spell out the bytes.
      const inPlace = media.length > 0 && !model.api.endsWith(".chat");
      const output = inPlace
        ? ({ type: "content", value: content.map(inputPart) } as const)
        : textOutput(message);
      results.push({ type: "tool-result", toolCallId, toolName, output });
      if (media.length > 0 && !inPlace)
        attached.push({ type: "text", text: `The result of ${toolName} (${toolCallId}) holds:` }, ...media);
      if (messages[index + 1]?.role === "toolResult") continue;
      prompt.push({ role: "tool", content: results });
      if (attached.length > 0) prompt.push({ role: "user", content: attached });
      results = [];
      attached = [];
    }
  }
  return prompt;
}

function responseParts({ content }: AssistantMessage, own: boolean): Content<"assistant"> {
  // A bare signature was read off the wire, and goes back that way.
  const metadata = (signature: string | undefined) =>
    signature?.startsWith("{") ? { providerOptions: JSON.parse(signature) } : undefined;
  return content.flatMap((block): Content<"assistant"> => {
    if (block.type === "text") return [{ type: "text", text: block.text, ...metadata(block.textSignature) }];
    if (block.type === "thinking")
      return own ? [{ type: "reasoning", text: block.thinking, ...metadata(block.thinkingSignature) }] : [];
    const call = { toolCallId: block.id, toolName: block.name, input: block.arguments };
    return [{ type: "tool-call", ...call, ...metadata(block.thoughtSignature) }];
  });
}

function inputPart(block: InputContent) {
  if (block.type === "text") return { type: "text", text: block.text } as const;
  const filename = block.type === "file" ? block.filename : undefined;
  return {
    type: "file",
    data: { type: "data", data: block.data },
    // Providers compare the whole of it, so they would not know `text/plain; charset=utf-8`.
    mediaType: block.mimeType.replace(/;.*/s, "").trim(),
    filename,
  } as const;
}

function textOutput(result: ToolResultMessage) {
  const value = result.content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n");
  return { type: result.isError ? "error-text" : "text", value: value || "(see the next message)" } as const;
}
