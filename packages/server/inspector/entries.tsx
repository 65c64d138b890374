import type {
  ApprovalDecision,
  AssistantMessage,
  Entry,
  JsonValue,
  Message,
  ToolCall,
  ToolOutput,
  ToolResultMessage,
} from "keelson";
import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { Data } from "./data.tsx";
import { cost, counted, dotted, duration, pretty, when } from "./format.ts";
import { Content, Text } from "./parts.tsx";

/** One line of the conversation: who, then what. */
export function Row(props: { who: string; class: string; note?: string; children: ComponentChildren }) {
  return (
    <article class={`row ${props.class}`}>
      <span class="who">{props.who}</span>
      <div class="body">
        {props.children}
        {props.note && <p class="note">{props.note}</p>}
      </div>
    </article>
  );
}

/** A background subagent's report has the user's role, and must not pass for the user's words. */
export function senderOf(message: Message): string {
  return message.role === "user" && message.subagent ? "Subagent" : "User";
}

/** Names the actor of a message or a run, if it has one. */
export function actorNote({ actor }: { readonly actor?: string }): string | undefined {
  return actor && `as ${actor}`;
}

/** An entry. Entries never change, so each is drawn once. */
export function EntryRow({
  session,
  entry,
  call,
}: {
  session: string;
  entry: Entry;
  call: ToolCall | undefined;
}) {
  return useMemo(() => drawEntry(session, entry, call), [entry.id, call === undefined]);
}

function drawEntry(session: string, entry: Entry, call: ToolCall | undefined) {
  if (entry.type === "custom") {
    return (
      <Aside title={entry.customType}>
        <Data data={entry.data} leftOut={entry.leftOut} session={session} />
      </Aside>
    );
  }
  if (entry.type === "compaction") {
    return (
      <Aside title={dotted("Compacted", counted(entry.tokensBefore, "token"))}>
        <Text text={entry.summary} />
      </Aside>
    );
  }
  if (entry.type === "branch_summary")
    return (
      <Aside title="Summary of a branch that was left">
        <Text text={entry.summary} />
      </Aside>
    );

  const { message, startedAt, recovered, approval, external } = entry;
  if (message.role === "user") {
    return (
      <Row
        who={senderOf(message)}
        class="user"
        note={dotted(message.subagent?.name, actorNote(entry), when(entry.timestamp))}
      >
        <Content content={message.content} />
      </Row>
    );
  }
  if (message.role === "toolResult") {
    const took = startedAt !== undefined && duration(message.timestamp - startedAt);
    return (
      <ToolCard
        name={message.toolName}
        state={message.isError ? "failed" : "completed"}
        args={entry.args ?? call?.partialArguments ?? call?.arguments}
        output={message}
        session={session}
        note={dotted(
          approval && decided(approval),
          external?.by && `resolved by ${external.by}`,
          recovered && "recovered",
          took,
        )}
      />
    );
  }
  const { stopReason, usage, errorMessage } = message;
  const took = startedAt !== undefined && !recovered && duration(entry.timestamp - startedAt);
  const note = dotted(message.model, took, counted(usage.totalTokens, "token"), cost(usage.cost.total));
  const ending = recovered ? "Cut off when its process stopped" : (ENDINGS[stopReason] ?? errorMessage);
  return (
    <Row who="Agent" class={`assistant ${stopReason}`} note={note}>
      <Response message={message} />
      {ending && <Text class="ending" text={ending} />}
    </Row>
  );
}

const ENDINGS: Partial<Record<AssistantMessage["stopReason"], string>> = {
  aborted: "Stopped",
  length: "Cut short by the output limit",
  deferred: "The provider will answer later",
};

function decided({ decision, by, args }: ApprovalDecision): string {
  const what = args ? `edited and ${decision}` : decision;
  return by ? `${what} by ${by}` : what;
}

/** A response's blocks. A settled call is shown by its own card, unless the response has nothing else. */
export function Response({ message: { content, stopReason } }: { message: AssistantMessage }) {
  const streaming = stopReason === "pending";
  const names = content.flatMap((block) => (block.type === "toolCall" ? block.name : []));
  const speaks = content.some((block) => block.type === "text" && block.text !== "");
  return (
    <>
      {content.map((block, index) => {
        if (block.type === "thinking") {
          return (
            <details key={index} class="thinking" open={streaming}>
              <summary>Thinking</summary>
              <Text text={block.thinking} />
            </details>
          );
        }
        if (block.type === "toolCall") {
          return (
            streaming && (
              <Text key={index} class="code" text={`${block.name} ${block.partialArguments ?? ""}`} />
            )
          );
        }
        // The growing end of a long answer is the part that a reader wants.
        return (
          block.text &&
          (streaming ? (
            <div key={index} class="text">
              {block.text}
            </div>
          ) : (
            <Text key={index} text={block.text} />
          ))
        );
      })}
      {!streaming && !speaks && names.length > 0 && (
        <p class="muted">Calls {[...new Set(names)].join(", ")}</p>
      )}
    </>
  );
}

interface ToolCardProps {
  readonly name: string;
  readonly state: "running" | "waiting" | "completed" | "failed";
  readonly args?: JsonValue;
  readonly output?: ToolOutput & Pick<ToolResultMessage, "leftOut">;
  /** Given once the result is an entry of this session. */
  readonly session?: string;
  readonly note?: string;
}

/** A tool call: one line, which opens to its arguments and output. */
export function ToolCard({ name, state, args, output, session, note }: ToolCardProps) {
  const [open, setOpen] = useState(state === "failed" || state === "running");
  return (
    <details class={`tool ${state}`} open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <span class="mark" role="img" aria-label={state} />
        <strong>{name}</strong>
        <span class="name">{JSON.stringify(args)?.slice(0, 200)}</span>
        <span class="note">{note ?? state}</span>
      </summary>
      {open && (
        <dl>
          {args !== undefined && (
            <Field title="Arguments">
              <Text class="code" text={pretty(args)} />
            </Field>
          )}
          {output && (
            <Field title={state === "running" || state === "waiting" ? "So far" : "Result"}>
              <Content class="code" content={output.content} />
            </Field>
          )}
          {(output?.details !== undefined || output?.leftOut) && (
            <Field title="Details">
              <Data data={output.details} leftOut={output.leftOut} session={session} />
            </Field>
          )}
        </dl>
      )}
    </details>
  );
}

function Field({ title, children }: { title: string; children: ComponentChildren }) {
  return (
    <>
      <dt>{title}</dt>
      <dd>{children}</dd>
    </>
  );
}

function Aside(props: { title: string; children: ComponentChildren }) {
  return (
    <details class="aside">
      <summary>{props.title}</summary>
      {props.children}
    </details>
  );
}
