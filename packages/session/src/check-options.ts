import { InvalidInput } from "./errors.ts";

type Names<T> = T extends unknown ? keyof T & string : never;

/**
 * Refuses an option that does not exist. One that was ignored could be a limit, an approval or the id that makes a
 * call safe to repeat.
 * @param names Every option of `T`. It does not compile while one is missing.
 * @throws InvalidInput
 */
export function checkOptions<T extends object, const Name extends Names<T>>(
  options: T,
  owner: string,
  names: readonly Name[] & (Names<T> extends Name ? unknown : { missing: Exclude<Names<T>, Name> }),
): T {
  const refuse = (problem: string) => new InvalidInput(`${problem}. Use: ${names.join(", ")}.`);
  if (typeof options !== "object" || options === null || Array.isArray(options))
    throw refuse(`The options of ${owner} must be an object`);
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined && !names.includes(name as Name))
      throw refuse(`${JSON.stringify(name)} is not an option of ${owner}`);
  }
  return options;
}

/** `value`, which must be one of `choices`, or the first of them if it is undefined. */
export function oneOf<const T>(name: string, value: unknown, choices: readonly [T, ...T[]]): T {
  const choice = value === undefined ? choices[0] : choices.find((candidate) => candidate === value);
  if (choice === undefined)
    throw new InvalidInput(`${name} is ${String(value)}. Use one of ${choices.join(", ")}.`);
  return choice;
}
