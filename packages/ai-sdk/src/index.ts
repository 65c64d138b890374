export { type AiSdkModel, type AiSdkModels, aiSdkModels } from "./models.ts";
export { type AiSdkToolOptions, aiSdkTools } from "./tools.ts";
