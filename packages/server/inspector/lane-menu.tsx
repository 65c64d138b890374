import { useState } from "preact/hooks";
import { counted } from "./format.ts";
import { Menu } from "./menu.tsx";
import { href, type Route } from "./route.ts";
import { SessionBadge } from "./status.tsx";
import { type Lane, laneTitle } from "./subagents.tsx";

const PAGE_LANES = 50;

/** A session's own lanes, then its subagents: those that have not ended, and then the newest. */
export function LaneMenu({ route, lanes }: { route: Route; lanes: readonly Lane[] }) {
  const { session, lane = "", view } = route;
  const [limit, setLimit] = useState(PAGE_LANES);
  const rank = ({ subagent, status }: Lane) => (subagent ? (status === "idle" ? 2 : 1) : 0);
  const ordered = lanes.toSorted(
    (a, b) => rank(a) - rank(b) || (b.subagent?.startedAt ?? 0) - (a.subagent?.startedAt ?? 0),
  );
  return (
    <Menu label="Lane" current={laneTitle(lanes.find(({ name }) => name === lane) ?? { name: lane })}>
      {ordered.slice(0, limit).map(({ name, status, subagent, retryAt, lastEnded }) => (
        <a key={name} href={href({ session, lane: name, view })} aria-current={name === lane}>
          <span>{laneTitle({ name, subagent })}</span>
          <SessionBadge
            status={status === "idle" && subagent && !lastEnded ? subagent.status : status}
            retryAt={retryAt}
            lastRunFailed={lastEnded === "failed"}
            lastRunStopped={lastEnded === "aborted"}
          />
        </a>
      ))}
      {lanes.length > limit && (
        <button type="button" class="link" onClick={() => setLimit(limit + PAGE_LANES)}>
          Show more of {counted(lanes.length, "lane")}
        </button>
      )}
    </Menu>
  );
}
