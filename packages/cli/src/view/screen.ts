import { note, type Style } from "../output.ts";
import { safeText } from "../text.ts";

/** Where a run is shown. Any text is safe to pass. */
export interface Screen {
  /** Adds to the model's answer. */
  text(delta: string): void;
  /** Ends the answer's line, if it is open. */
  endText(): void;
  /** Shows a line that is not part of the answer. */
  line(text: string, style?: Style): void;
}

/** The answer on standard output, and all else on standard error. */
export function plainScreen(): Screen {
  let midLine = false;
  let held = "";
  const write = (text: string) => {
    if (text === "") return;
    process.stdout.write(text);
    midLine = !text.endsWith("\n");
  };
  const endText = () => {
    write(held);
    held = "";
    if (midLine) write("\n");
  };
  return {
    text(delta) {
      const text = held + safeText(delta);
      // Half of a surrogate pair cannot be encoded until the other half comes.
      held = /[\ud800-\udbff]$/.exec(text)?.[0] ?? "";
      write(text.slice(0, text.length - held.length));
    },
    endText,
    line(text, style) {
      endText();
      note(text, style);
    },
  };
}
