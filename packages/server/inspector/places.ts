// Tells when the page moves an element from under the pointer. No event says so, and the causes are many (a row that
// arrives, an image that loads, a field that grows), so each watched element is measured once a frame.

/** Less than the gap between two buttons, so a shift this small cannot put one where the other was. */
const SLACK_PX = 3;

interface Place {
  /** Its middle, in the window. */
  readonly seen: readonly number[];
  /** What scrolling leaves alone: its middle in the content, and the height of what scrolls around it. */
  readonly laidOut: readonly number[];
}

const looks = new Set<() => void>();
let frame = 0;

function lookAtAll(): void {
  for (const look of looks) look();
  frame = looks.size > 0 ? requestAnimationFrame(lookAtAll) : 0;
}

/** Calls `onMove` whenever an element is moved by anything but scrolling. `look` checks at once. */
export function watchPlace(element: Element, onMove: () => void): { look(): void; stop(): void } {
  let last: Place | undefined;
  const look = () => {
    const seen = middleOf(element);
    const isStill = last && !differ(seen, last.seen);
    const laidOut = layoutOf(element, seen);
    if (last && !isStill && differ(laidOut, last.laidOut)) onMove();
    // A slow drift adds up, since it is measured from where it began.
    if (!last || !isStill) last = { seen, laidOut };
    else if (differ(laidOut, last.laidOut)) last = { seen: last.seen, laidOut };
  };
  looks.add(look);
  frame ||= requestAnimationFrame(lookAtAll);
  return { look, stop: () => void looks.delete(look) };
}

function middleOf(element: Element): [x: number, y: number] {
  const { x, y, width, height } = element.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
}

function layoutOf(element: Element, [x, y]: [number, number]): number[] {
  let height = 0;
  for (let around = element.parentElement; around; around = around.parentElement) {
    x += around.scrollLeft;
    y += around.scrollTop;
    // Content that shrinks below a scrolled view drags the view with it.
    height += around.scrollHeight - around.clientHeight;
  }
  return [x, y, height];
}

function differ(some: readonly number[], others: readonly number[]): boolean {
  return some.some((value, index) => Math.abs(value - (others[index] ?? 0)) > SLACK_PX);
}
