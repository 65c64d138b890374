// Whose name goes with a decision. If the server's `authorize` names the caller, the page has no say. A token names
// nobody, so its holder is asked once.
import { type ComponentChildren, createContext } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useDraft } from "../drafts.ts";
import { uncovered } from "../places.ts";

/** What the server's `authorize` calls the person, if anything. */
export const CallerName = createContext<string | undefined>(undefined);

/** Unlike the token it is kept for all tabs, since it opens nothing, and is on show beside the buttons. */
const NAME = "keelson.name";

interface Request {
  /** What will be done with the name. */
  readonly label: string;
  answer(name: string | undefined): void;
}

/** The person at the page. */
export interface Decider {
  /** Their name, which they are asked for if need be. Undefined if they cancel. */
  name(label: string): Promise<string | undefined>;
  /** Says who they are. */
  readonly view: ComponentChildren;
  readonly dialog: ComponentChildren;
}

/** Knows the person's name, or how to ask for it. */
export function useDecider(): Decider {
  const given = useContext(CallerName);
  const [request, setRequest] = useState<Request>();
  const known = () => given ?? localStorage.getItem(NAME) ?? undefined;
  const ask = (label: string) =>
    new Promise<string | undefined>((answer) => setRequest({ label, answer })).finally(() =>
      setRequest(undefined),
    );
  return {
    name: async (label) => known() ?? ask(label),
    view: (
      <div class="decider muted">
        {known() !== undefined && (
          <span class="name">
            Deciding as <bdi>{known()}</bdi>
          </span>
        )}
        {given === undefined && (
          <button type="button" class="link" onClick={() => ask("Save")}>
            {known() === undefined ? "Give your name" : "Change name"}
          </button>
        )}
      </div>
    ),
    dialog: request && <NameDialog {...request} />,
  };
}

function NameDialog({ label, answer }: Request) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [name, setName] = useDraft("name");
  useLayoutEffect(() => {
    dialog.current?.showModal();
    return uncovered;
  }, []);
  const submit = (event: Event) => {
    event.preventDefault();
    localStorage.setItem(NAME, name.trim());
    answer(name.trim());
    dialog.current?.close();
    // A later dialog starts empty, so that a stray click cannot submit it.
    setName("");
  };
  return (
    <dialog ref={dialog} class="name-dialog" aria-label="Who is deciding?" onClose={() => answer(undefined)}>
      <form onSubmit={submit}>
        <h2>Who is deciding?</h2>
        <p class="muted">Your name goes with each of your decisions. This browser remembers it.</p>
        <input
          aria-label="Your name"
          placeholder="Your name"
          autocomplete="name"
          required
          pattern=".*\S.*"
          maxLength={200}
          value={name}
          onInput={(event) => setName(event.currentTarget.value)}
        />
        <div class="actions">
          <button type="button" onClick={() => dialog.current?.close()}>
            Cancel
          </button>
          <button type="submit" class="primary">
            {label}
          </button>
        </div>
      </form>
    </dialog>
  );
}
