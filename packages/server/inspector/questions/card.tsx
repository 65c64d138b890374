import { MAIN_LANE } from "keelson/core";
import { useId, useMemo, useRef, useState } from "preact/hooks";
import { ApiError } from "../../src/client/index.ts";
import { ActionButton } from "../action-button.tsx";
import { duration, pretty, spelled, toolOfLane, when } from "../format.ts";
import { useAction, useLoaded, useNow } from "../hooks.ts";
import { Problem, Text } from "../parts.tsx";
import { href } from "../route.ts";
import type { Decider } from "./decider.tsx";
import { type Ending, EndingLines, loadEnding, Unconfirmed } from "./ending.tsx";
import { type Asked, type Choice, keepReply, keyOf, prepareReply, type Reply } from "./replies.ts";

const POLL_MS = 2000;
const MINUTE_MS = 60_000;
const LABELS: Readonly<Record<Choice, string>> = {
  approve: "Approve",
  deny: "Deny",
  answer: "Answer",
  fail: "Report failure",
};

interface Props {
  readonly asked: Asked;
  readonly reply: Reply | undefined;
  /** The latest list has it. Otherwise it has ended, or is on another page. */
  readonly isListed: boolean;
  readonly ending: Ending | undefined;
  readonly writable: boolean;
  readonly decider: Decider;
  /** The lane whose view it is in, if any. */
  readonly viewedLane: string | undefined;
  onEnd(ending: Ending): void;
}

/** One question with the means to answer it, and then how it ended. */
export function QuestionCard({
  asked,
  reply,
  isListed,
  writable,
  decider,
  viewedLane,
  onEnd,
  ...props
}: Props) {
  const { kind, toolName, invocationId, editError } = asked;
  const { text = "", edit, isJson } = reply ?? {};
  const isApproval = kind === "approval";
  const action = useAction(`${toolName} in ${asked.sessionId}`);
  const [lastChoice, setLastChoice] = useState<Choice>();
  // Until the server has answered, nobody knows whether the ending is this person's own.
  const ending = action.busy ? undefined : props.ending;
  const looksForEnd = !props.ending && (!isListed || reply?.sent !== undefined);
  const lookup = useLoaded(
    async (context) => {
      const found = looksForEnd && (await loadEnding(asked, context));
      if (found) onEnd(found);
    },
    [],
    looksForEnd ? POLL_MS : undefined,
  );

  const card = useRef<HTMLElement>(null);
  // Measured before its buttons go, so that the cards below stay where they are.
  const minHeight = useMemo(() => ending && card.current?.getBoundingClientRect().height, [!ending]);
  const [titleId, problemId] = [useId(), useId()];
  const args = useMemo(() => pretty(ending?.args ?? asked.args), [ending?.args, asked.args]);

  async function choose(choice: Choice) {
    setLastChoice(choice);
    const send = prepareReply(asked, reply ?? {}, choice);
    const by = await decider.name(`${LABELS[choice]} ${toolName}`);
    if (by === undefined) return;
    // From here on the card stays, whatever becomes of the question.
    keepReply(asked, { sent: choice });
    const stands = await send(by).catch((error: unknown) => {
      // Only a refusal shows that it was not taken. A server that failed may have stored it first.
      if (error instanceof ApiError && error.status < 500) keepReply(asked, { sent: reply?.sent });
      throw error;
    });
    // If this fails, the card goes on looking by itself.
    const found = await loadEnding(asked).catch(() => undefined);
    if (card.current?.contains(document.activeElement)) card.current.focus({ preventScroll: true });
    if (found) onEnd(found);
    keepReply(asked, stands ? undefined : { isLate: true });
  }

  function startEdit() {
    keepReply(asked, { edit: args });
    requestAnimationFrame(() => card.current?.querySelector<HTMLElement>("textarea.code")?.focus());
  }

  function undoEdit() {
    keepReply(asked, { edit: undefined });
    card.current?.focus({ preventScroll: true });
  }

  const button = (choice: Choice, className?: string) => (
    <ActionButton
      subject={`${keyOf(asked)} ${edit !== undefined}`}
      class={className}
      disabled={action.busy}
      onAction={() => action.run(() => choose(choice))}
    >
      {choice === "approve" && edit !== undefined ? "Approve edited" : LABELS[choice]}
    </ActionButton>
  );
  const isFrozen = ending !== undefined || action.busy;
  const error = ending ? undefined : (action.error ?? lookup.error);
  const isAboutEdit = edit !== undefined && lastChoice === "approve";
  return (
    <section
      ref={card}
      class={`notice question ${ending ? (reply ? "bad" : "plain") : "warn"}`}
      style={{ minHeight: minHeight ? `${minHeight}px` : undefined }}
      tabIndex={-1}
      aria-labelledby={titleId}
    >
      <h2 id={titleId}>
        {toolName} {ending ? "waited" : "waits"} for {isApproval ? "approval" : "an answer"}
      </h2>
      {reply?.sent && !ending && <Unconfirmed sent={reply.sent} />}
      <Facts asked={asked} viewedLane={viewedLane} isOpen={!ending} />
      {(edit === undefined || ending) && <Text class="code" text={args} />}
      {edit !== undefined && (
        <textarea
          class="code"
          aria-label="Arguments"
          aria-invalid={isAboutEdit && error !== undefined}
          aria-describedby={problemId}
          spellcheck={false}
          readOnly={isFrozen}
          value={edit}
          onInput={(event) => keepReply(asked, { edit: event.currentTarget.value })}
        />
      )}
      <div id={problemId}>
        <Problem text={isAboutEdit ? error : undefined} />
        <Problem text={editError && `The last edit was refused: ${editError}`} />
      </div>
      {ending && <EndingLines ending={ending} reply={reply} />}
      {!writable && !ending && (
        <p class="muted">
          This server only shows the store. Reply to {invocationId} with{" "}
          {isApproval ? "keelson approve or keelson deny" : "keelson resolve"}.
        </p>
      )}
      <div class="actions">
        {((writable && !ending) || text !== "") && (
          <textarea
            rows={1}
            aria-label={isApproval ? "Reason" : "Answer"}
            placeholder={isApproval ? "Reason (optional)" : "What the model is told"}
            readOnly={isFrozen}
            value={text}
            onInput={(event) => keepReply(asked, { text: event.currentTarget.value })}
          />
        )}
        {ending && reply && (
          <ActionButton subject={keyOf(asked)} onAction={() => keepReply(asked)}>
            Dismiss
          </ActionButton>
        )}
        {writable && !ending && isApproval && (
          <>
            {edit === undefined ? (
              <button type="button" disabled={action.busy} onClick={startEdit}>
                Edit
              </button>
            ) : (
              <ActionButton subject={keyOf(asked)} disabled={action.busy} onAction={undoEdit}>
                Undo edit
              </ActionButton>
            )}
            {button("deny", "danger")}
            {button("approve", "primary")}
          </>
        )}
        {writable && !ending && !isApproval && (
          <>
            <label>
              <input
                type="checkbox"
                checked={isJson === true}
                onChange={(event) => keepReply(asked, { isJson: event.currentTarget.checked })}
              />
              JSON
            </label>
            {button("fail", "danger")}
            {button("answer", "primary")}
          </>
        )}
      </div>
      <Problem text={isAboutEdit ? undefined : error} />
    </section>
  );
}

/** Where a question comes from, and its times. */
function Facts({ asked, viewedLane, isOpen }: Pick<Props, "asked" | "viewedLane"> & { isOpen: boolean }) {
  const { sessionId: session, lane, invocationId: call, actor, askedAt, until, setAside } = asked;
  const now = useNow(isOpen);
  const laneName = toolOfLane(lane) ?? lane;
  return (
    <p class="facts muted">
      {lane !== viewedLane && (
        <a href={href({ session, lane: lane === MAIN_LANE ? undefined : lane, call })}>
          {viewedLane === undefined && spelled(session)}
          {(lane !== MAIN_LANE || viewedLane !== undefined) && ` › ${spelled(laneName)}`}
        </a>
      )}
      {actor !== undefined && <span>for {spelled(actor)}</span>}
      {asked.client && <span>meant for the person who is chatting</span>}
      {askedAt !== undefined && <span title={when(askedAt)}>asked {roughly(now - askedAt)} ago</span>}
      {until !== undefined && isOpen && (
        <span title={when(until)} class={until - now < 15 * MINUTE_MS ? "danger" : undefined}>
          times out in {roughly(until - now)}
        </span>
      )}
      {setAside && <span class="danger">nothing runs while its session is set aside</span>}
    </p>
  );
}

/** In whole minutes, so that a list of cards does not flicker. */
function roughly(ms: number): string {
  return ms < MINUTE_MS ? "under a minute" : duration(ms - (ms % MINUTE_MS)).replace(/ 0 \w+$/, "");
}
