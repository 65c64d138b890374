import { print } from "../output.ts";
import { oneLine } from "../text.ts";

/** A longer cell is shown whole, and pushes only its own row out of line. */
const WIDEST = 40;

/** Prints a heading, and gives the function that prints a row under it. Its columns fit the `sample` rows. */
export function startTable(heading: readonly string[], sample: readonly (readonly string[])[]) {
  const widths = heading.map((title, column) =>
    sample.reduce(
      (widest, row) => Math.max(widest, Math.min(oneLine(row[column] ?? "").length, WIDEST)),
      title.length,
    ),
  );
  const line = (row: readonly string[]) =>
    row
      .map((cell, column) => oneLine(cell).padEnd(widths[column] ?? 0))
      .join("  ")
      .trimEnd();
  print(line(heading), "dim");
  return (row: readonly string[]) => print(line(row));
}
