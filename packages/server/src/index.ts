export type { AskedCall } from "keelson/read";
export { CannotListen, Forbidden, Unauthorized } from "./errors.ts";
export { createHandler, type Handler } from "./handler.ts";
export type * from "./options.ts";
export { type RunningServer, type ServeOptions, serve } from "./serve.ts";
