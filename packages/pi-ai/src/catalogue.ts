import { loadedPiAi, loadPiAi } from "./load.ts";
import type { PiModel } from "./pi-types.ts";
import { isCatalogueProvider } from "./providers.ts";

/** A model of the catalogue, if that is loaded. */
export function catalogued(provider: string, id: string): PiModel | undefined {
  // pi-ai types its lookup for literal names, and answers `undefined` for any other.
  return loadedPiAi()?.getModel(provider as never, id as never);
}

/** The catalogue has zeros where it lacks a price, so for its providers they do not mean free. */
export function withPriceChecked(model: PiModel): PiModel {
  const { cost } = model;
  const doubtful =
    cost.input + cost.output === 0 && cost.known === undefined && isCatalogueProvider(model.provider);
  return doubtful ? { ...model, cost: { ...cost, known: false } } : model;
}

/** The model with this provider and id in pi-ai's catalogue, which it loads. */
export async function findPiModel(provider: string, id: string): Promise<PiModel | undefined> {
  await loadPiAi();
  return catalogued(provider, id);
}
