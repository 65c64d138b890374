import {
  type BranchNode,
  type BranchQuery,
  type Entry,
  type EntryType,
  selectBranch,
} from "@keelson/session";
import { type Connection, damaged } from "./connection.ts";
import { decodeName, encodeName } from "./names.ts";
import { QUERIES } from "./queries.ts";

interface Node extends BranchNode {
  readonly seq: number;
  readonly bytes: number;
  readonly json: string | null;
}

type NodeRow = [
  seq: number,
  parentId: string | null,
  type: EntryType,
  customType: string | null,
  bytes: number,
  json: string | null,
];

/** Answers a branch query, within the caller's read. */
export function scanBranch(
  connection: Connection,
  session: number,
  sessionId: string,
  query: BranchQuery,
): Entry[] {
  const select = connection.sql<NodeRow>(QUERIES.findNode).raw();
  // A walk that passes entries by reads only their links. Any other takes each entry's JSON as it goes.
  const takesAll =
    query.type === undefined && query.customType === undefined && query.order !== "oldestFirst";
  const find = (id: string, withJson: boolean): Node | undefined => {
    const row = select.get(Number(withJson), session, encodeName(id));
    if (!row) return undefined;
    const [seq, parent, type, custom, bytes, json] = row;
    const parentId = parent === null ? null : decodeName(parent);
    return {
      seq,
      id,
      parentId,
      type,
      customType: custom === null ? undefined : decodeName(custom),
      bytes,
      json,
    };
  };
  const follow = (id: string, child?: Node) => {
    const node = find(id, takesAll && child !== undefined);
    // Links that were damaged into a loop would be walked for ever.
    if (child && !(node && node.seq < child.seq)) {
      const place = `session ${JSON.stringify(sessionId)}, seq ${child.seq}`;
      throw damaged(connection.path, `the entry at ${place} has no older parent`);
    }
    return node;
  };
  return selectBranch(query, follow, ({ bytes }) => bytes).map(({ id, parentId, type, seq, json }) => ({
    id,
    parentId,
    type,
    ...JSON.parse(json ?? (find(id, true)?.json as string)),
    seq,
  }));
}
