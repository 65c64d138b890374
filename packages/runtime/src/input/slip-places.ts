// A schema that is code can give text a meaning of its own, as when `z.preprocess` takes "20" for 2,000 cents. Its JSON
// Schema does not show that, so a slip is read only in a place where the code itself says that it did not understand.
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { isQuoted, type Path } from "./slips.ts";

/** The fields that Zod adds. */
interface Issue extends StandardSchemaV1.Issue {
  readonly code?: unknown;
  /** The issues of a union's branches. Zod 4's paths start at the union, and Zod 3's at the root. */
  readonly errors?: readonly (readonly Issue[])[];
  readonly unionErrors?: readonly { readonly issues: readonly Issue[] }[];
}

/** The places in `value` that these issues allow to be read. */
export function slipPlaces(issues: readonly Issue[], value: unknown): Path[] {
  return issues.flatMap((issue) => placesOf(issue, [], value) ?? []);
}

/** The place that an issue is about. */
export function pathOf({ path = [] }: StandardSchemaV1.Issue): Path {
  return Array.from(path, (part) => String(typeof part === "object" ? part.key : part));
}

/** Undefined if no reading can mend the issue. */
function placesOf(issue: Issue, from: Path, value: unknown): Path[] | undefined {
  // With any other code, Zod has understood the value and turned it down.
  if (!issue.path || (typeof issue.code === "string" && !issue.code.startsWith("invalid_"))) return undefined;
  const path = [...from, ...pathOf(issue)];
  if (isQuoted(path.reduce((part, key) => Object(part)[key], value))) return [path];
  // Another branch may lack the code that the mendable one has for a field, so only that one is listened to.
  for (const branch of issue.errors ?? issue.unionErrors?.map(({ issues }) => issues) ?? []) {
    const places = branch.map((each) => placesOf(each, issue.errors ? path : from, value));
    if (places.every((each) => each !== undefined)) return places.flat();
  }
  return undefined;
}
