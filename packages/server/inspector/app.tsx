import { MAIN_LANE } from "keelson/core";
import { useEffect, useState } from "preact/hooks";
import { client, credentials, signIn } from "./api.ts";
import { useLoaded } from "./hooks.ts";
import { PAGES } from "./pages.tsx";
import { Empty } from "./parts.tsx";
import { useRoute } from "./route.ts";
import { SessionView } from "./session.tsx";
import { Sidebar } from "./sidebar.tsx";

/** The whole page. */
export function App() {
  const route = useRoute();
  const [locked, setLocked] = useState(false);
  // Counts the changes seen in the open session, so that the list does not lag behind it.
  const [changes, setChanges] = useState(0);
  useEffect(() => credentials.addEventListener("unauthorized", () => setLocked(true)), []);
  const info = useLoaded((context) => client.info(context), [], locked ? undefined : 5000).value;
  if (locked) return <SignIn />;

  const { session, lane = MAIN_LANE } = route;
  const page = session === undefined ? PAGES.find(({ view }) => view === route.view) : undefined;
  const writable = info?.readOnly === false;
  return (
    <div class={session === undefined && !page ? "app" : "app in-session"}>
      <Sidebar selected={session} readOnly={info?.readOnly} changes={changes} />
      {page ? (
        <main>
          <header class="page-header">
            <h1>{page.title}</h1>
          </header>
          <div class="scroller page">
            <page.Page route={route} writable={writable} />
          </div>
        </main>
      ) : session === undefined ? (
        <main>
          <Empty title="Choose a session">Its transcript, timeline and branches appear here, live.</Empty>
        </main>
      ) : (
        <SessionView
          key={JSON.stringify([session, lane])}
          route={{ ...route, session, lane }}
          writable={writable}
          onChange={() => setChanges((count) => count + 1)}
        />
      )}
    </div>
  );
}

function SignIn() {
  const [token, setToken] = useState("");
  return (
    <form
      class="sign-in"
      onSubmit={(event) => {
        event.preventDefault();
        signIn(token.trim());
      }}
    >
      <img src="icon.svg" alt="" width="40" height="40" />
      <h1>This server needs its token</h1>
      <p>Open the address that it printed when it started, or paste the token here.</p>
      <input
        type="password"
        autoComplete="off"
        aria-label="Token"
        required
        pattern="\s*[!-~]+\s*"
        onInput={(event) => setToken(event.currentTarget.value)}
      />
      <button type="submit" class="primary">
        Open
      </button>
    </form>
  );
}
