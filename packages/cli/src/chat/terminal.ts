import { Console } from "node:console";
import {
  clearScreenDown,
  createInterface,
  cursorTo,
  type Interface,
  type Key,
  moveCursor,
} from "node:readline";
import { Writable } from "node:stream";
import stringWidth from "string-width";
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
      // The cursor is on a fresh row, with nothing to erase.
      this.#editor.setPrompt("");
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
    // What a tool logs would otherwise land in the line that is being edited.
    const write = (chunk: Buffer, _encoding: string, done: () => void) => {
      this.line(String(chunk).replace(/\n$/, ""), "dim");
      done();
    };
    globalThis.console = new Console(new Writable({ write }));
    stdout.write(MARK_PASTES);
    process.once("exit", () => this.close());
  }

  text(delta: string): void {
    const text = wrap(this.#unfinished + safeText(delta), stdout.columns || 80);
    const cut = text.lastIndexOf("\n") + 1;
    this.#unfinished = text.slice(cut);
    this.#draw(text.slice(0, cut));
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
    this.#erase();
    stdout.write(finished);
    this.#editor.setPrompt(
      (unfinished && `${unfinished}\n`) + (this.#pasted.length > 0 ? "  " : this.#prompt),
    );
    this.#editor.prompt(true);
    stdout.uncork();
  }

  #erase(): void {
    moveCursor(stdout, 0, -this.#editor.getCursorPos().rows);
    cursorTo(stdout, 0);
    clearScreenDown(stdout);
    // readline would go up again by its own count, which is stale after a burst of input.
    Object.assign(this.#editor, { prevRows: 0 });
  }
}

/** Breaks lines between words, and inside a word that fills a row. The cursor cannot reach rows that scroll away. */
function wrap(text: string, columns: number): string {
  let wrapped = "";
  let row = "";
  let width = 0;
  for (const character of text) {
    const cells = stringWidth(character);
    if (character === "\n" || (character === " " && width >= columns)) {
      wrapped += `${row}\n`;
      row = "";
      width = 0;
      continue;
    }
    if (width + cells > columns) {
      const cut = row.lastIndexOf(" ") + 1 || row.length;
      wrapped += `${row.slice(0, cut)}\n`;
      row = row.slice(cut);
      width = stringWidth(row);
    }
    row += character;
    width += cells;
  }
  return wrapped + row;
}
