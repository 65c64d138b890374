import type { Entry, JsonValue, ToolResultMessage } from "keelson";
import { useState } from "preact/hooks";
import { client } from "./api.ts";
import { pretty, size } from "./format.ts";
import { useAction } from "./hooks.ts";
import { Problem, Text } from "./parts.tsx";

interface Props extends Pick<ToolResultMessage, "leftOut"> {
  readonly data: JsonValue | undefined;
  /** Absent while the data is in no entry yet, so that it cannot be fetched. */
  readonly session: string | undefined;
}

/** A result's `details` or a custom entry's `data`. What a snapshot left out is fetched on request. */
export function Data({ data, leftOut, session }: Props) {
  const [entry, setEntry] = useState<Entry>();
  const loading = useAction("Loading details");
  if (!leftOut) return <Text class="code" text={pretty(data ?? null)} />;
  if (entry) return <Text class="code" text={pretty(dataOf(entry) ?? null)} />;
  if (session === undefined)
    return <p class="muted">{size(leftOut.bytes)}, not shown until the turn's calls have ended</p>;
  const load = async () => setEntry(await client.entry(session, leftOut.entryId));
  return (
    <>
      <button type="button" class="link" disabled={loading.busy} onClick={() => loading.run(load)}>
        Load {size(leftOut.bytes)}
      </button>
      <Problem text={loading.error} />
    </>
  );
}

function dataOf(entry: Entry): JsonValue | undefined {
  if (entry.type === "custom") return entry.data;
  return entry.type === "message" && entry.message.role === "toolResult" ? entry.message.details : undefined;
}
