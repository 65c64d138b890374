/** Data with U+FFFD in place of each lone surrogate, which providers refuse. What is sound is not copied. */
export function wellFormed<T>(data: T): T {
  return isWellFormed(data) ? data : (repair(data) as T);
}

function isWellFormed(data: unknown): boolean {
  if (typeof data === "string") return data.isWellFormed();
  if (typeof data !== "object" || data === null) return true;
  if (Array.isArray(data)) return data.every(isWellFormed);
  for (const key in data) {
    if (!key.isWellFormed() || !isWellFormed((data as Record<string, unknown>)[key])) return false;
  }
  return true;
}

function repair(data: unknown): unknown {
  if (typeof data === "string") return data.toWellFormed();
  if (typeof data !== "object" || data === null) return data;
  if (Array.isArray(data)) return data.map(repair);
  return Object.fromEntries(Object.entries(data).map(([key, field]) => [key.toWellFormed(), repair(field)]));
}
