// No tokenizer is shared by all providers, and running one would cost more than the rest of a turn. So text is weighed
// by its characters, with weights from current tokenizers that lean high. Reported usage corrects what is left.

/** No text is taken to have more characters in a token than plain English has. */
export const MOST_CHARS_PER_TOKEN = 4;

/** Weights are in twentieths of a token, so that their sums are exact. */
const TOKEN = 20;

/** Longer text is judged by samples that are spread over it, so that it takes no longer to weigh. */
const SAMPLES = 24;
const SAMPLE_CHARS = 41;

const [SPACE, LOWER, UPPER, SIGN] = [0, 1, 2, 4];
/** For white space, small letters, capitals, digits and signs. */
const KIND_WEIGHTS = [5, 5, 7, 14, 8];
const KINDS = Uint8Array.from({ length: 128 }, (_, code) =>
  [/\s/, /[a-z]/, /[A-Z]/, /\d/, /./].findIndex((kind) => kind.test(String.fromCharCode(code))),
);

/** The weight of an ASCII character, by the kind of the one before it and its own. */
const PAIR_WEIGHTS = Uint8Array.from({ length: 64 }, (_, pair) => {
  const [before, kind] = [pair >> 3, pair & 7];
  // A token seldom spans such a change, which is what makes ids, hashes and base64 so dear.
  const inWord = before !== SPACE && before !== SIGN && kind !== SPACE && kind !== SIGN;
  const breaks = inWord && before !== kind && !(before === UPPER && kind === LOWER);
  return (KIND_WEIGHTS[kind] ?? 0) + (breaks ? 16 : 0);
});

/** About how many tokens a text is. It need not be a whole number. */
export function textTokens(text: string): number {
  const { length } = text;
  if (length <= SAMPLES * SAMPLE_CHARS) return weigh(text, 0, length) / TOKEN;
  const stride = length / SAMPLES;
  let weight = 0;
  for (let sample = 0; sample < SAMPLES; sample++) {
    // Even steps would meet the same column of a table each time.
    const shift = ((sample * Math.SQRT2) % 1) * (stride - SAMPLE_CHARS);
    const start = Math.floor(sample * stride + shift);
    weight += weigh(text, start, start + SAMPLE_CHARS);
  }
  return (weight * length) / (SAMPLES * SAMPLE_CHARS * TOKEN);
}

/** How many characters at one end of a text make up at most `tokens`. It never parts a surrogate pair. */
export function charsWithin(text: string, tokens: number, side: "start" | "end"): number {
  let left = tokens * TOKEN;
  for (let count = 0; count < text.length; count++) {
    const at = side === "start" ? count : text.length - 1 - count;
    left -= weigh(text, at, at + 1);
    if (left >= 0) continue;
    const partsPair = (text.codePointAt(side === "start" ? at - 1 : at) ?? 0) > 0xffff;
    return partsPair ? count - 1 : count;
  }
  return text.length;
}

function weigh(text: string, start: number, end: number): number {
  let weight = 0;
  let before = start > 0 ? kindOf(text.charCodeAt(start - 1)) : SIGN;
  for (let at = start; at < end; at++) {
    const code = text.charCodeAt(at);
    const kind = kindOf(code);
    weight += code < 0x80 ? (PAIR_WEIGHTS[(before << 3) | kind] as number) : scriptWeight(code);
    before = kind;
  }
  return weight;
}

function kindOf(code: number): number {
  return code < 0x80 ? (KINDS[code] as number) : SIGN;
}

function scriptWeight(code: number): number {
  if (code < 0x370) return TOKEN; // An accent ends the token of its word.
  if (code >= 0x400 && code < 0x530) return 7; // Cyrillic
  if (code < 0x900) return 10; // Greek, Armenian, Hebrew and Arabic
  if (code < 0xe80) return 13; // The scripts of India, and Thai
  return TOKEN;
}
