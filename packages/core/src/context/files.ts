// Not every port can send a file. A new one is refused, and one that is already in the history becomes a note.
import type { FileContent, Message } from "@keelson/session";
import { type Model, modelName } from "../models.ts";

const LABEL_CHARS = 200;

/** A file's name and type, for a sentence. Both come from users, so they are cut short and cannot break the line. */
export function fileLabel({ filename, mimeType }: FileContent): string {
  const plain = (text: string) => text.slice(0, LABEL_CHARS).replace(/[\p{C}\p{Zl}\p{Zp}]/gu, "\uFFFD");
  return filename ? `${JSON.stringify(plain(filename))} (${plain(mimeType)})` : `of type ${plain(mimeType)}`;
}

/** Whether a message holds a file. */
export function hasFile({ content }: Message): boolean {
  return typeof content !== "string" && content.some(({ type }) => type === "file");
}

/** Why `model` cannot be given this content, if it cannot. */
export function fileProblem(content: Message["content"], model: Model | undefined): string | undefined {
  if (!model || model.takesFiles || typeof content === "string") return undefined;
  for (const block of content) {
    if (block.type === "file")
      return `${modelName(model)} takes no files, so it cannot be sent the file ${fileLabel(block)}`;
  }
  return undefined;
}
