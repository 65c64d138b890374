/** Whether two values would be stored as the same data. The order of fields does not count, nor one that is undefined. */
export function sameJson(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (!isContainer(a) || !isContainer(b) || Array.isArray(a) !== Array.isArray(b)) return false;
  const own = (data: Record<string, unknown>, key: string) =>
    Object.hasOwn(data, key) ? data[key] : undefined;
  return [...new Set([...Object.keys(a), ...Object.keys(b)])].every((key) =>
    sameJson(own(a, key), own(b, key)),
  );
}

function isContainer(data: unknown): data is Record<string, unknown> {
  return typeof data === "object" && data !== null;
}
