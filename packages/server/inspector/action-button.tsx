// A live page changes between the moment when a person chooses a button and the moment when their click lands. So a
// button acts only if it has stood in the same place, for the same thing, since well before the press began.
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { watchPlace } from "./places.ts";

/** Longer than a double click, and than it takes a person to see a change and hold back. */
const SETTLE_MS = 600;
const TOLD_FOR_MS = 4000;

interface Props {
  /** Names exactly what the button acts on, such as a call's id with its arguments. A new subject is a new button. */
  readonly subject: string;
  readonly disabled?: boolean;
  readonly class?: string;
  readonly title?: string;
  readonly "aria-label"?: string;
  readonly children: ComponentChildren;
  onAction(): unknown;
}

/** A button that changes something. It is dimmed for a moment after it appears, moves, acts or gets another subject. */
export function ActionButton({ subject, disabled, onAction, ...attributes }: Props) {
  const element = useRef<HTMLButtonElement>(null);
  const [isSettling, setSettling] = useState(true);
  const [guard] = useState(() => new Guard(setSettling));
  useLayoutEffect(() => guard.note("changed"), [subject]);
  useLayoutEffect(() => guard.watch(element.current as HTMLButtonElement), []);
  return (
    <button
      {...attributes}
      ref={element}
      type="button"
      // Not `disabled`, which would drop the focus, and swallow a click without a word.
      aria-disabled={disabled || isSettling}
      data-settling={isSettling && !disabled ? "" : undefined}
      onPointerDown={(event) => guard.press(event)}
      onKeyDown={(event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        if (event.repeat) event.preventDefault();
        else guard.press(event);
      }}
      onClick={(event) => {
        const objection = guard.judge(event);
        if (objection) tell(objection);
        else if (!disabled) {
          guard.note("acted");
          onAction();
        }
      }}
    />
  );
}

const OBJECTIONS = {
  acted: "A second press was ignored.",
  changed:
    "That press was ignored, because the button had only just appeared or changed. Look, and press again.",
  moved:
    "That click was ignored, because the button had only just moved or been uncovered. Look, and click again.",
};
type Upset = keyof typeof OBJECTIONS;

/** When one button was last upset in each way. Times are those of events, which a busy page does not delay. */
class Guard {
  readonly #upsetAt = new Map<Upset, number>();
  readonly #showSettling: (isSettling: boolean) => void;
  #pressedAt: number | undefined;
  #timer: number | undefined;
  #lookNow = () => {};

  constructor(showSettling: (isSettling: boolean) => void) {
    this.#showSettling = showSettling;
  }

  /** Follows the button's place, until the function that it gives is called. */
  watch(button: HTMLElement): () => void {
    const place = watchPlace(button, () => this.note("moved"));
    this.#lookNow = place.look;
    return () => {
      place.stop();
      clearTimeout(this.#timer);
    };
  }

  note(upset: Upset): void {
    this.#upsetAt.set(upset, performance.now());
    this.#showSettling(true);
    clearTimeout(this.#timer);
    // A timer may fire a moment early, and a button that looks ready must be.
    this.#timer = setTimeout(() => this.#showSettling(false), SETTLE_MS + 20);
  }

  press({ timeStamp }: Event): void {
    this.#pressedAt = timeStamp;
  }

  /** Why a click must not act, if it must not. One from a key or a screen reader has a `detail` of 0, and no place. */
  judge({ detail: clicks, timeStamp }: MouseEvent): string | undefined {
    this.#lookNow();
    const chosenAt = (this.#pressedAt ?? timeStamp) - SETTLE_MS;
    this.#pressedAt = undefined;
    const upsets: Upset[] = clicks === 0 ? ["acted", "changed"] : ["acted", "changed", "moved"];
    const upset =
      upsets.find((each) => (this.#upsetAt.get(each) ?? -Infinity) > chosenAt) ??
      (clicks > 1 ? "acted" : undefined);
    // The wait starts again, so that no run of blind presses gets through.
    if (upset) this.note(upset);
    return upset && OBJECTIONS[upset];
  }
}

// It floats, since a line in the page would move other buttons.
const toast = document.body.appendChild(Object.assign(document.createElement("p"), { className: "ignored" }));
toast.ariaLive = "assertive";
let toastTimer: number | undefined;

function tell(text: string): void {
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOLD_FOR_MS);
}
