import { isQueued, isUnsent, waitsOf } from "@keelson/server/chat";
import { useKeelsonChat } from "@keelson/server/react";
import { convertFileListToFileUIParts, generateId } from "ai";
import { type SubmitEvent, useState } from "react";
import { createRoot } from "react-dom/client";
import { type Chat, Part, type ShopMessage } from "./parts.tsx";

function Page({ id }: { id: string }) {
  // All of the set-up. It loads the history, and follows the session through reloads and restarts.
  const chat: Chat = useKeelsonChat<ShopMessage>({
    id,
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      if (toolName === "local_time")
        chat.addToolOutput({ tool: toolName, toolCallId, output: new Date().toLocaleTimeString() });
    },
  });
  const isWaiting = chat.messages.some((message) => waitsOf(message).length > 0);
  const isBusy = isWaiting || chat.status === "submitted" || chat.status === "streaming";

  async function send(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const form = event.currentTarget;
    const text: string = form.text.value.trim();
    const reading = convertFileListToFileUIParts(form.files.files);
    // The form is cleared before the files are read, so that a double click sends once.
    form.reset();
    const files = await reading;
    if (text || files.length > 0) chat.sendMessage({ text, files });
  }

  return (
    <>
      <header>
        <h1>The shop</h1>
        <a href="/">New chat</a>
      </header>
      <main>
        <div role="log">
          {!chat.isLoading && !chat.error && chat.messages.length === 0 && (
            <p className="note">Ask for a refund, the time or a story, or send a file.</p>
          )}
          {chat.messages.map((message) => (
            <Message key={message.id} chat={chat} message={message} isBusy={isBusy} />
          ))}
          {chat.error && (
            <p role="alert">
              {chat.error.message}{" "}
              <button type="button" onClick={chat.clearError}>
                Dismiss
              </button>
            </p>
          )}
        </div>
      </main>
      <form className="composer" onSubmit={send}>
        <input name="text" aria-label="Message" placeholder="Write a message" autoComplete="off" />
        {isBusy && (
          <button type="button" onClick={chat.stop}>
            Stop
          </button>
        )}
        <button type="submit">Send</button>
        <input name="files" type="file" aria-label="Files" multiple />
      </form>
    </>
  );
}

function Message({ chat, message, isBusy }: { chat: Chat; message: ShopMessage; isBusy: boolean }) {
  const [draft, setDraft] = useState<string>();
  const { id: messageId, role, parts } = message;

  if (draft !== undefined) {
    const save = (event: SubmitEvent) => {
      event.preventDefault();
      chat.sendMessage({ messageId, text: draft, files: parts.filter((part) => part.type === "file") });
      setDraft(undefined);
    };
    return (
      <form className="editor" onSubmit={save}>
        <input
          aria-label="Edited message"
          // biome-ignore lint/a11y/noAutofocus: it takes the place of the button that had the focus
          autoFocus
          value={draft}
          onChange={(event) => setDraft(event.target.value)}
        />
        <button type="button" onClick={() => setDraft(undefined)}>
          Cancel
        </button>
        <button type="submit">Save</button>
      </form>
    );
  }

  const text = parts.flatMap((part) => (part.type === "text" ? part.text : [])).join(" ");
  return (
    <article className={role}>
      <div>
        {parts.map((part, index) => (
          <Part key={index} chat={chat} part={part} />
        ))}
      </div>
      <footer>
        {isQueued(message) && "Queued"}
        {isUnsent(message) && (
          <>
            <strong>Not sent</strong>
            <button
              type="button"
              onClick={() => chat.setMessages((all) => all.filter(({ id }) => id !== messageId))}
            >
              Remove
            </button>
          </>
        )}
        {!isBusy && role === "user" && (
          <button type="button" onClick={() => setDraft(text)}>
            Edit
          </button>
        )}
        {!isBusy && (role === "assistant" || message === chat.messages.at(-1)) && (
          <button type="button" onClick={() => chat.regenerate({ messageId })}>
            {isUnsent(message) ? "Send again" : "Regenerate"}
          </button>
        )}
      </footer>
    </article>
  );
}

// The chat's id is in the address, so that a reload finds the same session.
if (!location.search) history.replaceState(null, "", `?chat-${generateId()}`);
createRoot(document.getElementById("root") as HTMLElement).render(<Page id={location.search.slice(1)} />);
