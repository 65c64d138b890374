import { type AssistantMessage, frozen } from "@keelson/session";

/** A small step of a streaming response. Blocks may interleave; `contentIndex` says which one grows. */
export type Frame =
  | {
      readonly type: "text_delta" | "thinking_delta" | "toolcall_delta";
      readonly contentIndex: number;
      readonly delta: string;
    }
  | {
      readonly type: "toolcall_start";
      readonly contentIndex: number;
      readonly id: string;
      readonly name: string;
    };

type Block = AssistantMessage["content"][number];

/** The partial message after some more frames. */
export function applyFrames(message: AssistantMessage, frames: readonly Frame[]): AssistantMessage {
  const content = [...message.content];
  for (const frame of frames) {
    // A later block can speak first. An empty one holds the place of each that is still silent.
    while (content.length < frame.contentIndex) content.push({ type: "text", text: "" });
    content[frame.contentIndex] = grow(content[frame.contentIndex], frame);
  }
  return frozen({ ...message, content });
}

function grow(block: Block | undefined, frame: Frame): Block {
  if (frame.type === "text_delta") {
    return { type: "text", text: (block?.type === "text" ? block.text : "") + frame.delta };
  }
  if (frame.type === "thinking_delta") {
    return { type: "thinking", thinking: (block?.type === "thinking" ? block.thinking : "") + frame.delta };
  }
  const call: Block =
    block?.type === "toolCall"
      ? block
      : { type: "toolCall", id: "", name: "", arguments: {}, partialArguments: "" };
  return frame.type === "toolcall_start"
    ? { ...call, id: frame.id, name: frame.name }
    : { ...call, partialArguments: call.partialArguments + frame.delta };
}

/** Adds a frame to a batch, merged into the last one if it continues it. */
export function pushFrame(batch: Frame[], frame: Frame): void {
  const last = batch[batch.length - 1];
  if (
    frame.type !== "toolcall_start" &&
    last?.type === frame.type &&
    last.contentIndex === frame.contentIndex
  ) {
    batch[batch.length - 1] = {
      type: frame.type,
      contentIndex: frame.contentIndex,
      delta: last.delta + frame.delta,
    };
  } else {
    batch.push(frame);
  }
}
