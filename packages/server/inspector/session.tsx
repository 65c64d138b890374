import { useEffect, useState } from "preact/hooks";
import { nextRetry } from "../src/protocol.ts";
import { client } from "./api.ts";
import { Branches } from "./branches.tsx";
import { Composer, StopButton } from "./composer.tsx";
import { dotted, pretty } from "./format.ts";
import { useLane, useLoaded } from "./hooks.ts";
import { LaneMenu } from "./lane-menu.tsx";
import { Notices } from "./notices.tsx";
import { Badge, Empty } from "./parts.tsx";
import { href, type Route } from "./route.ts";
import { SessionBadge } from "./status.tsx";
import { SubagentBanner, Subagents } from "./subagents.tsx";
import { Runs } from "./timeline.tsx";
import { PastBranch, Transcript } from "./transcript.tsx";

const VIEWS = [
  { view: undefined, title: "Transcript" },
  { view: "timeline", title: "Timeline" },
  { view: "branches", title: "Branches" },
];

interface Props {
  readonly route: Route & { readonly session: string; readonly lane: string };
  readonly writable: boolean;
  onChange(): void;
}

/** One lane of one session. */
export function SessionView({ route, writable, onChange }: Props) {
  const { session, lane, view, tip } = route;
  const [attempt, setAttempt] = useState(0);
  const { snapshot, offline, refusal, revision = 0 } = useLane(session, lane, attempt);
  const operation = snapshot?.operation;
  const status = snapshot && (snapshot.setAside ? "set_aside" : (operation?.status ?? "idle"));
  const detail = useLoaded(
    async (context) => snapshot && client.session(session, context),
    // A call that starts or ends may be a subagent's.
    [status, operation?.runningTools.length, snapshot?.background?.length],
    3000,
  ).value;
  const lanes = detail?.lanes;
  const subagent = lanes?.find(({ name }) => name === lane)?.subagent;
  useEffect(onChange, [status]);
  useEffect(() => {
    document.title = dotted(session, "Keelson");
  }, [session]);

  const isMissing = refusal?.name === "SessionNotFound";
  const isNew = writable && isMissing && route.new !== undefined;
  useEffect(() => {
    // Once it is stored, its link must not offer to make it again.
    if (snapshot && route.new !== undefined) location.replace(href({ ...route, new: undefined }));
  }, [!snapshot, route.new]);
  const { provider, modelId } = snapshot?.configuration.model ?? {};
  const live = view === undefined && tip === undefined;
  return (
    <Subagents lanes={lanes}>
      <main>
        <header class="session-header">
          <div class="title">
            <a class="back" href={href({})} aria-label="All sessions">
              ←
            </a>
            <h1>{detail?.name ?? session}</h1>
            {offline ? (
              <Badge status="reconnecting" />
            ) : (
              status && (
                <SessionBadge
                  status={status}
                  lastRunStopped={snapshot.lastResult?.kind === "aborted"}
                  retryAt={nextRetry(operation?.waits)}
                  lastRunFailed={snapshot.lastResult?.kind === "failed"}
                />
              )
            )}
            <span class="muted name">{modelId && `${provider}/${modelId}`}</span>
            {writable && snapshot && (operation || snapshot.background) && !snapshot.setAside && (
              <StopButton session={session} snapshot={snapshot} />
            )}
          </div>
          <nav class="tabs" aria-label="Views">
            {VIEWS.map((tab) => (
              <a
                key={tab.title}
                href={href({ session, lane, view: tab.view })}
                aria-current={tab.view === view}
              >
                {tab.title}
              </a>
            ))}
            {lanes && lanes.length > 1 && <LaneMenu route={route} lanes={lanes} />}
          </nav>
        </header>
        {subagent && <SubagentBanner session={session} subagent={subagent} />}

        {isNew && <Empty title="A new session">It is stored with its first message.</Empty>}
        {isMissing && !isNew && (
          <Empty title="There is no such session">Its id may be mistyped, or it may have been deleted.</Empty>
        )}
        {refusal && !isMissing && <Empty title="This cannot be shown">{refusal.message}</Empty>}
        {snapshot && !VIEWS.some((tab) => tab.view === view) && (
          <Empty title={`A session has no view named ${pretty(view)}`}>Choose one of the tabs above.</Empty>
        )}
        {!refusal && !snapshot && <div class="empty" />}
        {snapshot && live && (
          <Transcript
            session={session}
            entries={snapshot.transcript}
            live={snapshot}
            revision={revision}
            writable={writable}
            call={route.call}
          />
        )}
        {snapshot && view === undefined && tip !== undefined && (
          <PastBranch
            key={tip}
            session={session}
            lane={lane}
            tip={tip}
            call={route.call}
            revision={revision}
          />
        )}
        {snapshot && view === "timeline" && <Runs route={route} snapshot={snapshot} revision={revision} />}
        {snapshot && view === "branches" && (
          <Branches session={session} lanes={lanes} snapshot={snapshot} revision={revision} />
        )}

        {/* Hidden, not removed, so that what is under way in it outlasts a look at another view. */}
        <footer class="dock" hidden={!live}>
          {snapshot && <Notices session={session} snapshot={snapshot} writable={writable} />}
          {writable && (snapshot || isNew) && (
            <Composer
              session={session}
              lane={lane}
              snapshot={snapshot}
              onSent={() => isNew && setAttempt(attempt + 1)}
            />
          )}
        </footer>
      </main>
    </Subagents>
  );
}
