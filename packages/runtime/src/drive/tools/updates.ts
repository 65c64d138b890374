import {
  callRef,
  findCall,
  holdUpdate,
  type ToolCallIdentity,
  type ToolOutput,
} from "@keelson/core/internal";
import { jsonSize } from "@keelson/session";
import type { Drive } from "../drive.ts";

const MAX_UNHEARD_BYTES = 16 * 1024 * 1024;
/** What an event that waits takes apart from its data. */
const EVENT_BYTES = 512;

/** Shows a call's updates. A tool does not wait for direct listeners, so once they are far behind, only its latest is kept. */
export class Updates {
  readonly #drive: Drive;
  readonly #call: ToolCallIdentity;
  #delivery: Promise<void> | undefined;
  #unheardBytes = 0;
  #latest: ToolOutput | undefined;

  constructor(drive: Drive, call: ToolCallIdentity) {
    this.#drive = drive;
    this.#call = call;
  }

  show(output: ToolOutput): void {
    const { lane, context } = this.#drive;
    const state = lane.state.operation?.state;
    if (state?.at !== "tools") return;
    const callCount = state.batch.calls.length;
    const partialResult = holdUpdate(output, callCount);
    this.#latest = this.#unheardBytes > MAX_UNHEARD_BYTES / callCount ? partialResult : undefined;
    if (this.#latest) return;
    lane.toolUpdates.set(this.#call.invocationId, partialResult);
    const delivery = lane.emit({ type: "tool_update", ...callRef(this.#call), partialResult }, context);
    if (!delivery) return;
    const bytes = EVENT_BYTES + jsonSize(partialResult);
    this.#unheardBytes += bytes;
    this.#delivery = delivery.then(() => {
      this.#unheardBytes -= bytes;
      const isRunning = findCall(lane.state, this.#call.invocationId)?.status === "effect_pending";
      if (this.#latest && isRunning) this.show(this.#latest);
    });
  }

  /** Resolves once the direct listeners have heard the latest update. */
  async heard(): Promise<void> {
    for (let awaited: unknown; awaited !== this.#delivery; await awaited) awaited = this.#delivery;
  }
}
