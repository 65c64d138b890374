import { createClient } from "../src/client/index.ts";

const TOKEN_KEY = "keelson.token";

/** Keeps a token for this tab, and starts again with it. */
export function signIn(token: string): void {
  sessionStorage.setItem(TOKEN_KEY, token);
  location.reload();
}

/** The token comes in the fragment, which no server or log sees, and leaves the address bar at once. */
function takeToken(): boolean {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const token = fragment.get("token");
  if (token === null) return false;
  sessionStorage.setItem(TOKEN_KEY, token);
  fragment.delete("token");
  history.replaceState(null, "", `#${fragment}`);
  return true;
}

takeToken();
addEventListener("hashchange", () => takeToken() && location.reload());

/** Fires `unauthorized` when the server refuses the token, as after a restart that made a new one. */
export const credentials = new EventTarget();

/** The server that this page came from. */
export const client = createClient({
  url: new URL("api", location.href).href,
  token: sessionStorage.getItem(TOKEN_KEY) ?? undefined,
  async fetch(url, init) {
    const response = await fetch(url, init);
    if (response.status === 401) credentials.dispatchEvent(new Event("unauthorized"));
    return response;
  },
});
