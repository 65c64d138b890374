import { MAIN_LANE } from "keelson/core";
import { type ComponentChildren, createContext } from "preact";
import { useContext, useMemo } from "preact/hooks";
import type { SessionDetail, Subagent } from "../src/client/index.ts";
import { Badge } from "./parts.tsx";
import { href } from "./route.ts";

const ByCall = createContext<ReadonlyMap<string, Subagent>>(new Map());

/** Lets the views of a session ask for its subagents. */
export function Subagents(props: { lanes: SessionDetail["lanes"] | undefined; children: ComponentChildren }) {
  const { lanes, children } = props;
  const byCall = useMemo(
    () => new Map(lanes?.flatMap(({ subagent }) => (subagent ? [[subagent.invocationId, subagent]] : []))),
    [lanes],
  );
  return <ByCall.Provider value={byCall}>{children}</ByCall.Provider>;
}

/** The subagent that a tool call has started, if it has started one. */
export function useSubagent(invocationId: string | undefined): Subagent | undefined {
  return useContext(ByCall).get(invocationId ?? "");
}

/** Heads a subagent's lane, and leads back to the call that started it. */
export function SubagentBanner({ session, subagent }: { session: string; subagent: Subagent }) {
  const { name, task, status, background, parent, invocationId: call } = subagent;
  // A call's id is that of its result's entry, so its branch can be shown even if its lane is not known.
  const back = parent ? { session, lane: parent.lane, call } : { session, lane: MAIN_LANE, tip: call, call };
  return (
    <aside class="subagent-banner" aria-label="Subagent">
      <div class="title">
        <span class="name">
          {background ? "Background subagent" : "Subagent"} <strong>{name}</strong>
        </span>
        <Badge status={status} />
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
