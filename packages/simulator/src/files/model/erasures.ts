import type { Write } from "@keelson/session";
import type { World } from "../../world/world.ts";
import type { Disk } from "../system/disk.ts";
import { File } from "../system/file.ts";
import type { History } from "./history.ts";

/** An id is looked for by its start, which is the same in a file's name and in JSON. */
const ID_START = 5;

/** A text that no other has. It is known by its start, such as `<12>`, and nothing else in a store has a `<`. */
export const newText = (serial: number, length: number) => `<${serial}>`.padEnd(length, "-");

/** The starts of the texts in these writes. */
export function textsIn(writes: readonly Write[]): string[] {
  return writes.flatMap((write) => {
    const content = write.type === "entry" && write.entry.type === "message" && write.entry.message.content;
    const text = "value" in write ? write.value : content;
    return typeof text === "string" ? text.slice(0, text.indexOf(">") + 1) : [];
  });
}

/** The texts and ids that the store has said are in none of its files. */
export class Erasures {
  readonly #texts = new Set<string>();
  readonly #ids = new Set<string>();
  #news: string[] | undefined;

  /** The id may be stored again. */
  reuse(id: string) {
    this.#ids.delete(id.slice(0, ID_START));
  }

  /** The store has said that no file has this session's texts, but for those that it still holds. */
  note({ id, state, texts, rowTexts }: History) {
    const live = new Set(textsIn(state.records));
    this.#news ??= [];
    for (const text of texts) if (!live.has(text) && texts.delete(text)) this.#news.push(text);
    if (state.exists) return;
    this.#news.push(...rowTexts);
    rowTexts.clear();
    this.#ids.add(id.slice(0, ID_START));
  }

  /** Says whether anything was erased in this round. What a fork has copied stays until that is erased too. */
  endRound(histories: readonly History[]) {
    const news = this.#news;
    this.#news = undefined;
    for (const text of news ?? []) {
      const holds = (other: History) =>
        other.texts.has(text) || (other.isClaimed && other.copiedTexts.has(text));
      if (!histories.some(holds)) this.#texts.add(text);
    }
    return news !== undefined;
  }

  check(world: World, disk: Disk) {
    if (this.#texts.size + this.#ids.size === 0) return;
    for (const [path, inode] of disk.walk()) {
      if (!(inode instanceof File)) continue;
      const { content } = inode;
      let found = [...this.#ids].find((id) => path.includes(id) || content.includes(id));
      for (let at = content.indexOf("<"); at >= 0 && !found; at = content.indexOf("<", at + 1)) {
        const text = content.toString("latin1", at, content.indexOf(">", at) + 1);
        if (this.#texts.has(text)) found = text;
      }
      world.check("what was erased is in no file", !found, `${path} has ${found}`);
    }
  }
}
