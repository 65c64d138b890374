import { MAIN_LANE } from "keelson/core";
import { type ComponentChildren, createContext } from "preact";
import { useContext, useMemo } from "preact/hooks";
import type { SessionDetail, Subagent } from "../src/client/index.ts";
import { href } from "./route.ts";
import { SessionBadge } from "./status.tsx";

/** A lane, as its session lists it. */
export type Lane = SessionDetail["lanes"][number];

function indexed(lanes: readonly Lane[] = []) {
  const subagents = lanes.flatMap(({ subagent }) => subagent ?? []);
  return {
    byName: new Map(lanes.map((lane) => [lane.name, lane])),
    byCall: Map.groupBy(subagents, ({ invocationId }) => invocationId),
  };
}

const Index = createContext(indexed());

/** Lets the views of a session ask for its subagents. */
export function Subagents({
  lanes,
  children,
}: {
  lanes: readonly Lane[] | undefined;
  children: ComponentChildren;
}) {
  return <Index.Provider value={useMemo(() => indexed(lanes), [lanes])}>{children}</Index.Provider>;
}

/** The subagents that a tool call has started. */
export function useSubagentsOf(invocationId: string): readonly Subagent[] {
  return useContext(Index).byCall.get(invocationId) ?? [];
}

/** The subagent whose lane this is, if it is one's. */
export function useSubagentOn(lane: string | undefined): Subagent | undefined {
  return useContext(Index).byName.get(lane ?? "")?.subagent;
}

/** What people call a lane. The name of a subagent's is mostly an id. */
export function laneTitle({ name, subagent }: Pick<Lane, "name" | "subagent">): string {
  return subagent ? `${subagent.name}: ${subagent.task}` : name;
}

/** How a subagent stands. Its lane knows whether a host is driving it and when it retries, and a timeline does not. */
export function SubagentBadge({ subagent }: { subagent: Subagent }) {
  const lane = useContext(Index).byName.get(subagent.lane);
  const { status } = lane?.subagent?.runId === subagent.runId ? lane.subagent : subagent;
  return <SessionBadge status={status} retryAt={lane?.retryAt} />;
}

/** Heads a subagent's lane, and leads back to the call that started it. */
export function SubagentBanner({ session, subagent }: { session: string; subagent: Subagent }) {
  const { name, task, background, parent, invocationId: call } = subagent;
  // A call's id is that of its result's entry, so its branch can be shown even if its lane is not known.
  const back = parent ? { session, lane: parent.lane, call } : { session, lane: MAIN_LANE, tip: call, call };
  return (
    <aside class="subagent-banner" aria-label="Subagent">
      <div class="title">
        <span class="name">
          {background ? "Background subagent" : "Subagent"} <strong>{name}</strong>
        </span>
        <SubagentBadge subagent={subagent} />
      </div>
      <p class="name muted" title={task}>
        {task}
      </p>
      <a class="way-back" href={href(back)}>
        Back to its call
      </a>
    </aside>
  );
}
