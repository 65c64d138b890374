import { BACKGROUND_CONTEXT, type Context, type SessionReader } from "@keelson/session";
import { HAS_EVERYTHING, operationStatus, type Registry } from "../classify.ts";
import { hydrateLanes } from "../hydrate.ts";
import { readSetAside, SET_ASIDE_TRANSCRIPT_BYTES } from "../set-aside.ts";
import { classified, isDelegated } from "../state/family.ts";
import { type LaneConfiguration, withPins } from "../state/settings.ts";
import { operationProgress } from "./progress.ts";
import { isCut, type LaneSnapshot, type LaneView, laneSnapshot, SHOWN_TRANSCRIPT_BYTES } from "./snapshot.ts";

/**
 * The snapshot of every lane of a stored session, with no harness. Settings that a lane has not pinned are shown
 * as it last used them, as far as that is stored.
 * @param options.registry Decides what counts as `blocked`. If it is left out, nothing does.
 * @param options.lane Only this lane is given, and no other idle one is read.
 * @param options.transcriptBytes A transcript is cut to its newest entries at about this size. Defaults to 32 MiB.
 * @param options.tail It is also cut at about this many entries.
 */
export async function readSnapshots(
  reader: SessionReader,
  {
    now,
    registry = HAS_EVERYTHING,
    lane,
    transcriptBytes = SHOWN_TRANSCRIPT_BYTES,
    tail,
  }: {
    readonly now: number;
    readonly registry?: Registry;
    readonly lane?: string;
    readonly transcriptBytes?: number;
    readonly tail?: number | undefined;
  },
  context: Context = BACKGROUND_CONTEXT,
): Promise<LaneSnapshot[]> {
  const setAside = await readSetAside(reader, context);
  const shownBytes = setAside ? Math.min(transcriptBytes, SET_ASIDE_TRANSCRIPT_BYTES) : transcriptBytes;
  // The other open lanes are read for their state, since their runs may work for this one.
  const isShown = (name: string) => lane === undefined || name === lane;
  const memoryOf = (name: string) => ({ transcriptBytes: isShown(name) ? shownBytes : 0, tail });
  const lanes: (LaneView & { readonly configuration: LaneConfiguration })[] = [];
  for await (const view of hydrateLanes(reader, lane === undefined ? undefined : [lane], context, memoryOf)) {
    const transcript = isShown(view.state.name) ? view.transcript : [];
    lanes.push({ ...view, transcript, configuration: configurationOf(view) });
  }
  const delegated = lanes.filter(({ state }) => isDelegated(state));
  return lanes
    .filter(({ state }) => isShown(state.name))
    .map((view) => {
      const operation = classified(view, delegated);
      const progress = operation && operationProgress(operation, operationStatus(operation, registry, now));
      const snapshot = laneSnapshot(view, view.configuration, progress ?? null);
      return setAside ? Object.freeze({ ...snapshot, setAside }) : snapshot;
    });
}

function configurationOf(view: LaneView): LaneConfiguration {
  return withPins(view.state.operation?.state.capture ?? lastUsed(view), view.state.pins);
}

function lastUsed({ state, transcript }: LaneView): LaneConfiguration {
  const messages = transcript.flatMap((entry) => (entry.type === "message" ? entry.message : []));
  const beforeCut = isCut(transcript) ? state.lastResult?.finalMessage : undefined;
  const last = messages.findLast((message) => message.role === "assistant") ?? beforeCut;
  return {
    model: { provider: last?.provider ?? "", modelId: last?.model ?? "" },
    thinkingLevel: "off",
    activeToolNames: [],
  };
}
