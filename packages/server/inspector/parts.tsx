import type { FileContent, InputContent } from "keelson";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

const CLAMP_CHARS = 8000;
const STATUS_WORDS: Readonly<Record<string, string>> = {
  resumable: "unfinished",
  open: "in progress",
  set_aside: "set aside",
};

/** A status, in a word and a colour. */
export function Badge({ status }: { status: string }) {
  return <span class={`badge ${status}`}>{STATUS_WORDS[status] ?? status}</span>;
}

/** What went wrong, if anything did. */
export function Problem({ text }: { text: string | undefined }) {
  return text ? (
    <p class="problem" role="alert">
      {text}
    </p>
  ) : null;
}

/** A box above the composer. */
export function Notice(props: {
  tone: "bad" | "warn" | "plain";
  title: string;
  children: ComponentChildren;
}) {
  return (
    <section class={`notice ${props.tone}`}>
      <h2>{props.title}</h2>
      <div>{props.children}</div>
    </section>
  );
}

/** Fills a view that has nothing to show. */
export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <h2>{title}</h2>
      <p>{children}</p>
    </div>
  );
}

/** Text as it was written. A megabyte of it would stall the page, so the rest waits for a click. */
export function Text({ text, class: className = "text" }: { text: string; class?: string }) {
  const [whole, setWhole] = useState(false);
  const cut = !whole && text.length > CLAMP_CHARS;
  return (
    <>
      <div class={className}>{cut ? text.slice(0, CLAMP_CHARS) : text}</div>
      {cut && (
        <button type="button" class="link" onClick={() => setWhole(true)}>
          Show all {text.length.toLocaleString()} characters
        </button>
      )}
    </>
  );
}

/** A file is only ever saved, whatever type its sender claims, since a page among them could run scripts. */
function Attachment({ file: { filename, mimeType, data } }: { file: FileContent }) {
  const name = filename?.replace(/\p{C}/gu, "").slice(0, 200) || "file";
  return (
    <div class="text">
      <a download={name} href={`data:application/octet-stream;base64,${data}`}>
        {name}
      </a>{" "}
      ({mimeType.slice(0, 100)})
    </div>
  );
}

/** The blocks of a user's message or a tool's result. */
export function Content(props: { content: string | readonly InputContent[]; class?: string }) {
  if (typeof props.content === "string") return <Text text={props.content} class={props.class} />;
  return (
    <>
      {props.content.map((block, index) =>
        block.type === "text" ? (
          <Text key={index} text={block.text} class={props.class} />
        ) : block.type === "file" ? (
          <Attachment key={index} file={block} />
        ) : (
          <img key={index} src={`data:${block.mimeType};base64,${block.data}`} alt={block.mimeType} />
        ),
      )}
    </>
  );
}
