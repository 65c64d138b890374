export { type AiSdkModel, type AiSdkModels, aiSdkModels } from "./models.ts";
