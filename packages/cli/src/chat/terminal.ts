import {
  clearScreenDown,
  createInterface,
  cursorTo,
  type Interface,
  type Key,
  moveCursor,
} from "node:readline";
import { type Style, styled } from "../output.ts";
import { safeText } from "../text.ts";
import type { Screen } from "../view/screen.ts";

/** What a person does at the keyboard. */
export interface Keyboard {
  submit(text: string): void;
  escape(): void;
  /** Ctrl-C, or Ctrl-D on an empty line. */
  leave(): void;
}

const { stdin, stdout } = process;
const MARK_PASTES = "\u001b[?2004h";
const UNMARK_PASTES = "\u001b[?2004l";

/**
 * A line editor that stays below the output. The answer's unfinished line is drawn as part of the prompt, so that
 * readline does all the counting of rows and columns.
 */
export class Terminal implements Screen {
  readonly #editor: Interface;
  #prompt = "> ";
  #unfinished = "";
  #pasting = false;
  /** The lines of a paste, which are sent together at the next Enter. */
  #pasted: string[] = [];
  #closed = false;

  constructor(keyboard: Keyboard) {
    // Esc is told from the start of an arrow key by the silence after it.
    this.#editor = createInterface({ input: stdin, output: stdout, terminal: true, escapeCodeTimeout: 50 });
    stdin.prependListener("keypress", (_text: string | undefined, key: Key) => {
      if (key.name === "escape") keyboard.escape();
      if (key.name === "paste-start" || key.name === "paste-end") this.#pasting = key.name === "paste-start";
      // Enter leaves the prompt on the screen for good, and the unfinished line must not stay with it.
      if (key.name === "return" || key.name === "enter") this.#draw("", "");
    });
    this.#editor.on("line", (line) => {
      this.#pasted.push(line);
      if (!this.#pasting) keyboard.submit(this.#pasted.splice(0).join("\n"));
      this.#draw();
    });
    this.#editor.on("SIGINT", () => keyboard.leave());
    this.#editor.on("close", () => {
      this.#erase();
      this.#closed = true;
      stdout.write(`${this.#unfinished && `${this.#unfinished}\n`}${UNMARK_PASTES}`);
      this.#unfinished = "";
      keyboard.leave();
    });
    stdout.write(MARK_PASTES);
    process.once("exit", () => this.close());
  }

  text(delta: string): void {
    const text = this.#unfinished + safeText(delta);
    let cut = text.lastIndexOf("\n") + 1;
    // The cursor cannot go back to a row that has scrolled away.
    const maxLength = ((stdout.columns || 80) * (stdout.rows || 24)) / 4;
    if (text.length - cut > maxLength) cut = Math.max(text.lastIndexOf(" ") + 1, text.length - 40, cut);
    this.#unfinished = text.slice(cut);
    this.#draw(text.slice(0, cut).replace(/(?<=[^\n])$/, "\n"));
  }

  endText(): void {
    if (this.#unfinished) this.text("\n");
  }

  line(text: string, style?: Style): void {
    this.endText();
    this.#draw(`${styled(stdout, text, style)}\n`);
  }

  /** Replaces the prompt, keeping what was typed. */
  setPrompt(prompt: string, style?: Style): void {
    this.#prompt = styled(stdout, prompt, style);
    this.#draw();
  }

  /** Puts text into the line that is being edited. */
  insert(text: string): void {
    if (!this.#closed) this.#editor.write(text);
  }

  /** Gives the terminal back as it was. */
  close(): void {
    if (!this.#closed) this.#editor.close();
  }

  #draw(finished = "", unfinished = this.#unfinished): void {
    if (this.#closed) return void stdout.write(finished);
    stdout.cork();
    // readline goes up by the rows that it drew last, so it is left that many blank ones.
    if (finished) stdout.write(finished + "\n".repeat(this.#erase()));
    this.#editor.setPrompt(
      (unfinished && `${unfinished}\n`) + (this.#pasted.length > 0 ? "  " : this.#prompt),
    );
    this.#editor.prompt(true);
    stdout.uncork();
  }

  /** Clears the prompt, and says how many rows up it began. */
  #erase(): number {
    const { rows } = this.#editor.getCursorPos();
    moveCursor(stdout, 0, -rows);
    cursorTo(stdout, 0);
    clearScreenDown(stdout);
    return rows;
  }
}
