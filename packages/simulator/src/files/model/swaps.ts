import type { SharedRow } from "@keelson/session";
import type { World } from "../../world/world.ts";

export const SHARED_KEYS = ["a", "b", "c"];

interface Swap {
  readonly rows: readonly SharedRow[];
  /** Whether a read must show it. Only a power loss takes that back, and only until the kernel has written it out. */
  status: "unsure" | "acknowledged" | "on disk";
}

/** The swaps of shared values that may have taken effect, oldest first. */
export class Swaps {
  #swaps: Swap[] = [];

  /** Makes a swap, which says whether it stored its rows. */
  async make(rows: readonly SharedRow[], call: () => Promise<boolean>) {
    const swap: Swap = { rows, status: "unsure" };
    this.#swaps.push(swap);
    if (await call()) swap.status = "acknowledged";
    else this.#swaps = this.#swaps.filter((other) => other !== swap);
    return swap.status === "acknowledged";
  }

  writeOut() {
    for (const swap of this.#swaps) if (swap.status === "acknowledged") swap.status = "on disk";
  }

  losePower() {
    for (const swap of this.#swaps) if (swap.status === "acknowledged") swap.status = "unsure";
  }

  /** Checks a read of all the keys. */
  async read(world: World, call: () => Promise<readonly SharedRow[]>) {
    const certain = new Set(this.#swaps.filter(({ status }) => status !== "unsure"));
    const found = await call();
    const swaps = this.#swaps;
    const detail = () => `the rows are [${found.map(({ key, version }) => `${key} ${version}`)}]`;
    const isSame = (a: SharedRow, b: SharedRow) =>
      a.key === b.key && a.version === b.version && a.json === b.json;
    const sources = new Map(
      found.map((row) => [row.key, swaps.findIndex(({ rows }) => rows.some((made) => isSame(made, row)))]),
    );
    const shown = new Set(sources.values());
    const holds = (swap: Swap, index: number) =>
      swap.rows.every(({ key }) => (sources.get(key) ?? -1) >= index);
    const isWhole = !shown.has(-1) && swaps.every((swap, index) => !shown.has(index) || holds(swap, index));
    world.check("a swap is stored whole or not at all", isWhole, detail);
    const isKept = swaps.every((swap, index) => !certain.has(swap) || holds(swap, index));
    world.check("only power loss undoes a swap, and only a recent one", isKept, detail);
    return found;
  }
}
