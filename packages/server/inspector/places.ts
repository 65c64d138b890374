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

const watched = new Set<{ look(): void; onMove(): void }>();
let isLooking = false;

function lookEachFrame(): void {
  for (const { look } of watched) look();
  isLooking = watched.size > 0;
  if (isLooking) requestAnimationFrame(lookEachFrame);
}

/** Something that floated over the page has gone. A click that was meant for it must not act on what lay beneath. */
export function uncovered(): void {
  for (const { onMove } of watched) onMove();
}

/** Calls `onMove` whenever an element is moved by anything but scrolling. `look` checks at once. */
export function watchPlace(element: Element, onMove: () => void): { look(): void; stop(): void } {
  let last: Place | undefined;
  const look = () => {
    const seen = middleOf(element);
    const laidOut = layoutOf(element, seen);
    last ??= { seen, laidOut };
    const [hasMoved, isRelaid] = [differ(seen, last.seen), differ(laidOut, last.laidOut)];
    if (hasMoved && isRelaid) onMove();
    // A slow drift adds up, since it is measured from where it began.
    if (hasMoved || isRelaid) last = { seen: hasMoved ? seen : last.seen, laidOut };
  };
  const watcher = { look, onMove };
  watched.add(watcher);
  if (!isLooking) requestAnimationFrame(lookEachFrame);
  isLooking = true;
  return { look, stop: () => void watched.delete(watcher) };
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
