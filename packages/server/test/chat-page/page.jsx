// A bare page on the hook. Each message is one line of text, which the tests read.
import { isQueued, isUnsent, waitsOf } from "@keelson/server/chat";
import { useKeelsonChat } from "@keelson/server/react";
import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";

const query = new URLSearchParams(location.search);
window.token = query.get("token");
window.called = [];

function lineOf(message) {
  const parts = message.parts.flatMap(({ type, text, state }) => {
    if (type === "text") return text;
    return type.startsWith("tool-") ? `<${type.slice(5)} ${state}>` : [];
  });
  const waits = waitsOf(message).map(({ kind }) => kind);
  const notes = [isQueued(message) && "queued", isUnsent(message) && "unsent", ...waits].filter(Boolean);
  return [`${message.role}:`, ...parts, ...notes.map((note) => `(${note})`)].join(" ");
}

function Chat() {
  const [id, setId] = useState(query.get("id"));
  window.setId = setId;
  const chat = useKeelsonChat({
    id,
    body: { writtenIn: id },
    headers: () => ({ authorization: `Bearer ${window.token}` }),
    onToolCall: ({ toolCall }) => void window.called.push(toolCall),
  });
  window.chat = chat;
  const questions = chat.messages
    .flatMap(({ parts }) => parts)
    .filter(({ state }) => state === "approval-requested");
  // A form's `action` clears it a moment later, which would wipe what a test has typed next.
  function send(event) {
    event.preventDefault();
    void chat.sendMessage({ text: event.target.elements.text.value });
    event.target.reset();
  }
  return (
    <>
      <output>{chat.isLoading ? "loading" : [chat.status, chat.error?.message].join(" ").trim()}</output>
      <ol>
        {chat.messages.map((message) => (
          <li key={message.id}>{lineOf(message)}</li>
        ))}
      </ol>
      {questions.map(({ type, toolCallId, approval }) => (
        <button
          key={toolCallId}
          type="button"
          onClick={() => chat.addToolApprovalResponse({ id: approval.id, approved: true })}
        >
          Approve {type.slice(5)}
        </button>
      ))}
      <form onSubmit={send}>
        <input name="text" aria-label="Message" />
      </form>
      <button type="button" onClick={chat.stop}>
        Stop
      </button>
    </>
  );
}

function Page() {
  const [isShown, setShown] = useState(true);
  return (
    <>
      <button type="button" onClick={() => setShown(!isShown)}>
        Toggle
      </button>
      {isShown && <Chat />}
    </>
  );
}

createRoot(document.querySelector("main")).render(
  <StrictMode>
    <Page />
  </StrictMode>,
);
