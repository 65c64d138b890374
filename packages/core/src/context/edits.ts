// An approver can edit a call, and its response is stored by then. So the edit goes with the call's result, where a
// compaction's retained tail keeps it too. Whatever shows a model that result shows it the call as it was edited.
import type { AssistantMessage, JsonObject, Message, ToolResultMessage } from "@keelson/session";
import { clipText } from "./size.ts";

const NOTE_CHARS = 2000;

/** A response with other arguments in the call that has this position among its calls. */
export function withArguments(
  response: AssistantMessage,
  position: number,
  args: JsonObject,
): AssistantMessage {
  let seen = 0;
  const content = response.content.map((block) =>
    block.type === "toolCall" && seen++ === position ? { ...block, arguments: args } : block,
  );
  return { ...response, content };
}

/** A result that says in words that its call was edited, if it was. A provider may replay the call from its own copy. */
export function withEditNote(result: ToolResultMessage): ToolResultMessage {
  if (!result.editedArgs) return result;
  const { editedArgs, content, ...rest } = result;
  const args = clipText(JSON.stringify(editedArgs), NOTE_CHARS);
  const text = `[The person who reviewed this call edited its arguments. What follows is its result with ${args}]\n`;
  return { ...rest, content: [{ type: "text", text }, ...content] };
}

/** Stored messages with each edit shown, in its call and in its result. */
export function showEdits(messages: readonly Message[]): Message[] {
  const shown: Message[] = [];
  let responseAt = -1;
  /** The ids of the newest response's calls, each until it has its result. */
  let ids: (string | undefined)[] = [];
  for (const message of messages) {
    if (message.role !== "toolResult") {
      responseAt = shown.push(message) - 1;
      ids =
        message.role === "user"
          ? []
          : message.content.flatMap((block) => (block.type === "toolCall" ? block.id : []));
      continue;
    }
    const position = ids.indexOf(message.toolCallId);
    if (position >= 0) ids[position] = undefined;
    if (position >= 0 && message.editedArgs)
      shown[responseAt] = withArguments(shown[responseAt] as AssistantMessage, position, message.editedArgs);
    shown.push(withEditNote(message));
  }
  return shown;
}
