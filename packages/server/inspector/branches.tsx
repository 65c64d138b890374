import type { LaneSnapshot } from "keelson";
import { useMemo, useState } from "preact/hooks";
import type { Branch, SessionDetail } from "../src/client/index.ts";
import { client } from "./api.ts";
import { counted, dotted, when } from "./format.ts";
import { useLoaded } from "./hooks.ts";
import { Empty } from "./parts.tsx";
import { href } from "./route.ts";

const PAGE_ROWS = 300;
const ROW_PX = 56;
const COLUMN_PX = 22;

interface Placed {
  readonly branch: Branch;
  readonly row: number;
  readonly column: number;
  readonly parent?: Placed;
  /** It is part of the lane on show. */
  readonly current: boolean;
}

/** Lays the tree out downwards. At a fork the side branches come first, and the main line keeps its column. */
function layOut(branches: readonly Branch[], lane: string): Placed[] {
  const byTip = new Map<string | null, Branch>(branches.map((branch) => [branch.tipId, branch]));
  const current = new Set<Branch>();
  for (let at = branches.find(({ lanes }) => lanes.includes(lane)); at; at = byTip.get(at.parentId))
    current.add(at);
  const children = Map.groupBy(branches, ({ parentId }) => parentId);
  const mainLast = (id: string | null) =>
    (children.get(id) ?? []).toSorted((a, b) => Number(current.has(a)) - Number(current.has(b)));

  const placed: Placed[] = [];
  const stack: Pick<Placed, "branch" | "column" | "parent">[] = mainLast(null).map((branch) => ({
    branch,
    column: 0,
  }));
  for (let next = stack.pop(); next; next = stack.pop()) {
    const parent = { ...next, row: placed.length, current: current.has(next.branch) };
    placed.push(parent);
    for (const [index, branch] of mainLast(next.branch.tipId).reverse().entries()) {
      stack.push({ branch, parent, column: parent.column + (index === 0 ? 0 : 1) });
    }
  }
  return placed;
}

const xOf = ({ column }: Placed) => (column + 0.5) * COLUMN_PX;
const yOf = ({ row }: Placed) => (row + 0.5) * ROW_PX;

function edge(from: Placed, to: Placed): string {
  const start = `M${xOf(from)} ${yOf(from)}`;
  if (from.column === to.column) return `${start}V${yOf(to)}`;
  return `${start}V${yOf(to) - COLUMN_PX}Q${xOf(from)} ${yOf(to)} ${xOf(to)} ${yOf(to)}`;
}

interface Props {
  readonly session: string;
  readonly snapshot: LaneSnapshot;
  readonly lanes: SessionDetail["lanes"] | undefined;
  readonly revision: number;
}

/** A session's tree. Each row is a stretch with no fork in it, and opens that branch's transcript. */
export function Branches({ session, snapshot, lanes: allLanes = [], revision }: Props) {
  const { lane, operation, tipId } = snapshot;
  const { value, error } = useLoaded(
    (context) => client.tree(session, context),
    [operation ? null : tipId, revision],
    operation ? 2000 : undefined,
  );
  const [limit, setLimit] = useState(PAGE_ROWS);
  const all = useMemo(() => layOut(value?.branches ?? [], lane), [value]);
  if (!value) return <Empty title={error ?? ""} />;
  if (all.length === 0) return <Empty title="No entries yet" />;

  const rows = all.slice(0, limit);
  // A subagent's branch starts with its task, so its tag need not repeat that.
  const tags = new Map(allLanes.map(({ name, subagent }) => [name, subagent?.name]));
  const width = (Math.max(...rows.map(({ column }) => column)) + 1) * COLUMN_PX;
  const currentOnTop = rows.toSorted((a, b) => Number(a.current) - Number(b.current));
  return (
    <div class="scroller">
      <div class="branches">
        <svg width={width} height={rows.length * ROW_PX} aria-hidden="true">
          {currentOnTop.map(
            (to) =>
              to.parent && <path key={to.row} class={to.current ? "current" : ""} d={edge(to.parent, to)} />,
          )}
          {rows.map((at) => (
            <circle key={at.row} class={at.current ? "current" : ""} cx={xOf(at)} cy={yOf(at)} r="5" />
          ))}
        </svg>
        <div>
          {rows.map(({ branch: { tipId, lanes, label, preview, entryCount, endedAt } }) => (
            <a
              key={tipId}
              style={{ height: ROW_PX }}
              href={href(
                lanes.length > 0
                  ? { session, lane: lanes.includes(lane) ? lane : lanes[0] }
                  : { session, lane, tip: tipId },
              )}
            >
              <span class="title">
                <span class="name">{preview || "(no text)"}</span>
                {label !== undefined && <span class="tag name">{label}</span>}
                {lanes.map((name) => (
                  <span key={name} class="tag lane name">
                    {tags.get(name) ?? name}
                  </span>
                ))}
              </span>
              <span class="muted">{dotted(counted(entryCount, "entry", "entries"), when(endedAt))}</span>
            </a>
          ))}
          {all.length > limit && (
            <button type="button" class="link" onClick={() => setLimit(limit + PAGE_ROWS)}>
              Show more
            </button>
          )}
        </div>
      </div>
    </div>
  );
}
