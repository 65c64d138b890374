import type { UseKeelsonChatHelpers } from "@keelson/server/react";
import type { UIDataTypes, UIMessage } from "ai";

type Tools = {
  ask: { input: { question: string; choices: string[] }; output: string };
  local_time: { input: object; output: string };
  refund: { input: { order: string }; output: { cents: number } };
};
export type ShopMessage = UIMessage<unknown, UIDataTypes, Tools>;
export type Chat = UseKeelsonChatHelpers<ShopMessage>;

export function Part({ chat, part }: { chat: Chat; part: ShopMessage["parts"][number] }) {
  switch (part.type) {
    case "text":
      return <p>{part.text}</p>;

    case "file":
      if (part.mediaType.startsWith("image/"))
        return <img src={part.url} alt={part.filename ?? "Attachment"} />;
      return (
        <a href={part.url} download={part.filename ?? ""}>
          {part.filename ?? "Attachment"}
        </a>
      );

    case "tool-ask": {
      const answer = (output: string) =>
        chat.addToolOutput({ tool: "ask", toolCallId: part.toolCallId, output });
      return (
        <section>
          {part.input?.question} <strong>{part.output}</strong>
          {part.state === "input-available" &&
            part.input.choices.map((choice) => (
              <button key={choice} type="button" onClick={() => answer(choice)}>
                {choice}
              </button>
            ))}
        </section>
      );
    }

    case "tool-refund":
      return (
        <section>
          Refund for the {part.input?.order}:{" "}
          {part.state === "approval-requested" && <em>waiting for staff to approve it in the inspector</em>}
          {part.state === "output-available" && <strong>${(part.output.cents / 100).toFixed(2)} paid</strong>}
          {(part.state === "output-denied" || part.state === "output-error") && <strong>not paid</strong>}
        </section>
      );

    default:
      return null;
  }
}
