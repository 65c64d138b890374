import { toApiError } from "../src/client/api-error.ts";
import { createClient } from "../src/client/index.ts";
import { storedToken, takeToken } from "./token.ts";

takeToken();
addEventListener("hashchange", () => takeToken() && location.reload());

/** Where the API of the server that this page came from starts. */
export const API_URL = new URL("api", location.href).href;

let lockOut: (error: Error) => void;

/** The server's first 401, as after a restart that made a new token. */
export const lockedOut = new Promise<Error>((resolve) => {
  lockOut = resolve;
});

/** Fires `reached` whenever the server grants a request. */
export const reachability = new EventTarget();

/** That server, with this tab's token. */
export const client = createClient({
  url: API_URL,
  token: storedToken(),
  async fetch(url, init) {
    const response = await fetch(url, init);
    if (response.status === 401) lockOut(await toApiError(response.clone(), API_URL));
    if (response.ok) reachability.dispatchEvent(new Event("reached"));
    return response;
  },
});
