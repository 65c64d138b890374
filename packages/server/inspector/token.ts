const KEY = "keelson.token";

/** The token that this tab signed in with. */
export function storedToken(): string | undefined {
  return sessionStorage.getItem(KEY) ?? undefined;
}

/** Only these characters fit in a header, and a server takes no others. */
export function canBeToken(text: string): boolean {
  return /^[!-~]+$/.test(text);
}

/** The token in what someone pasted, which may be the whole address that the server printed. */
export function pastedToken(text: string): string {
  const fragment = /https?:\/\/\S*?#(\S*)/.exec(text)?.[1];
  return new URLSearchParams(fragment).get("token") ?? text.trim();
}

/** Keeps a token for this tab, and starts again with it. */
export function signIn(token: string): void {
  sessionStorage.setItem(KEY, token);
  location.reload();
}

/** Takes a token from the fragment, which no server or log sees, and out of the address bar. */
export function takeToken(): boolean {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const token = fragment.get("token");
  if (token === null) return false;
  // A mangled one is refused by the server, as any wrong token is.
  sessionStorage.setItem(KEY, canBeToken(token) ? token : encodeURIComponent(token));
  fragment.delete("token");
  history.replaceState(null, "", `#${fragment}`);
  return true;
}
