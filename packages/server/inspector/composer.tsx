import { useMemo, useState } from "preact/hooks";
import { client } from "./api.ts";
import { freshId } from "./format.ts";
import { useAction } from "./hooks.ts";
import { Problem } from "./parts.tsx";

interface Props {
  readonly session: string;
  readonly lane: string;
  readonly busy: boolean;
  onSent(): void;
}

/** Where a message is written. */
export function Composer({ session, lane, busy, onSent }: Props) {
  const [text, setText] = useState("");
  // One id for one text, so that trying again after a lost reply cannot send it twice.
  const id = useMemo(freshId, [text]);
  const sending = useAction();
  const disabled = sending.busy || text.trim() === "";
  const send = (whenBusy: "followUp" | "steer") =>
    sending.run(async () => {
      await client.send(session, text, { id, lane, whenBusy });
      setText((typed) => (typed.startsWith(text) ? typed.slice(text.length) : typed));
      onSent();
    });

  return (
    <div>
      <Problem text={sending.error} />
      <div class="composer">
        <textarea
          aria-label="Message"
          placeholder={busy ? "Queue a message for after this answer" : "Send a message"}
          rows={1}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
          onKeyDown={(event) => {
            if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
            event.preventDefault();
            if (!disabled) void send("followUp");
          }}
        />
        {busy && (
          <button
            type="button"
            title="The model sees it before its next response"
            disabled={disabled}
            onClick={() => send("steer")}
          >
            Steer
          </button>
        )}
        <button type="button" class="primary" disabled={disabled} onClick={() => send("followUp")}>
          Send
        </button>
      </div>
    </div>
  );
}
