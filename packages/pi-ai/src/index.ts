export { findPiModel } from "./catalogue.ts";
export { type ApiKeys, missingKey } from "./keys.ts";
export { type LocalModelOptions, localModel } from "./local-model.ts";
export { type PiModelsOptions, piModels } from "./pi-models.ts";
export type { PiModel, PiModelCollection } from "./pi-types.ts";
