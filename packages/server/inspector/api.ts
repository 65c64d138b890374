import { createClient } from "../src/client/index.ts";
import { storedToken, takeToken } from "./token.ts";

takeToken();
addEventListener("hashchange", () => takeToken() && location.reload());

/** Where the API of the server that this page came from starts. */
export const API_URL = new URL("api", location.href).href;

/** Fires `unauthorized` when the server refuses the token, as after a restart that made a new one. */
export const credentials = new EventTarget();

/** Fires `reached` whenever the server grants a request. */
export const reachability = new EventTarget();

/** That server, with this tab's token. */
export const client = createClient({
  url: API_URL,
  token: storedToken(),
  async fetch(url, init) {
    const response = await fetch(url, init);
    if (response.status === 401) credentials.dispatchEvent(new Event("unauthorized"));
    if (response.ok) reachability.dispatchEvent(new Event("reached"));
    return response;
  },
});
