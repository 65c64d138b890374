import { useState } from "preact/hooks";
import { ApiError, createClient } from "../src/client/index.ts";
import { API_URL } from "./api.ts";
import { useAction } from "./hooks.ts";
import { Problem } from "./parts.tsx";
import { canBeToken, pastedToken, signIn, storedToken } from "./token.ts";

const REFUSED =
  "The server refused that token. Unless it is given one, it makes a new token each time it starts.";

/** Asks the server first, so that a wrong token stays in the field to be mended. */
async function tryToken(token: string): Promise<void> {
  if (!canBeToken(token)) throw new Error("That is not a token, nor an address with one. Copy it again.");
  await createClient({ url: API_URL, token })
    .info()
    .catch((error: unknown) => {
      throw error instanceof ApiError && error.status === 401 ? new Error(REFUSED) : error;
    });
  signIn(token);
}

/** Stands in for the page once the server has refused this tab. Behind an application's own sign-in, no token would help. */
export function SignIn({ refusal }: { refusal: string }) {
  if (/\btoken\b/i.test(refusal)) return <TokenForm />;
  return (
    <div class="sign-in">
      <img src="icon.svg" alt="" width="40" height="40" />
      <h1>You are not signed in</h1>
      <p>{refusal}</p>
      <button type="button" class="primary" onClick={() => location.reload()}>
        Try again
      </button>
    </div>
  );
}

function TokenForm() {
  const [text, setText] = useState("");
  const { run, busy, error } = useAction();
  return (
    <form
      class="sign-in"
      onSubmit={(event) => {
        event.preventDefault();
        void run(() => tryToken(pastedToken(text)));
      }}
    >
      <img src="icon.svg" alt="" width="40" height="40" />
      <h1>This server needs its token</h1>
      <p>Paste the address that it printed when it started, or just the token.</p>
      <input
        type="password"
        autoComplete="off"
        aria-label="Token"
        required
        onInput={(event) => setText(event.currentTarget.value)}
      />
      <button type="submit" class="primary" disabled={busy}>
        Open
      </button>
      <Problem text={error ?? (text === "" && storedToken() ? REFUSED : undefined)} />
    </form>
  );
}
