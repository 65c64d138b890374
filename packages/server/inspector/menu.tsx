import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { uncovered } from "./places.ts";

/** A choice can replace the whole view, menu included. The menu with this label then takes the focus back. */
let chosenIn: string | undefined;

interface Props {
  readonly label: string;
  /** What is chosen now. */
  readonly current: string;
  /** Links, and buttons that fetch more of them. */
  readonly children: ComponentChildren;
}

/** A list of links that drops down. A `select` would cut long names short, and leave the view at the first arrow key. */
export function Menu({ label, current, children }: Props) {
  const menu = useRef<HTMLDetailsElement>(null);
  const focus = () => menu.current?.querySelector("summary")?.focus();
  const close = () => menu.current?.removeAttribute("open");
  useLayoutEffect(() => {
    if (chosenIn === label && document.activeElement === document.body) focus();
    if (chosenIn === label) chosenIn = undefined;
    const closeIfOutside = ({ target }: Event) => menu.current?.contains(target as Node) || close();
    const stop = new AbortController();
    for (const type of ["pointerdown", "focusin"]) addEventListener(type, closeIfOutside, stop);
    return () => stop.abort();
  }, []);

  function onKeyDown(event: KeyboardEvent) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") {
      close();
      focus();
    } else if (step && menu.current) {
      event.preventDefault();
      menu.current.open = true;
      const items = [...menu.current.querySelectorAll<HTMLElement>("summary, a, button")];
      items[items.indexOf(event.target as HTMLElement) + step]?.focus();
    }
  }

  function onClick({ target }: MouseEvent) {
    if (!(target as Element).closest("a")) return;
    chosenIn = label;
    close();
    uncovered();
    focus();
  }

  return (
    <details class="menu" ref={menu} onKeyDown={onKeyDown} onClick={onClick}>
      <summary>
        <span class="muted">{label}</span> <span class="name">{current}</span>
      </summary>
      <nav aria-label={`${label}s`}>{children}</nav>
    </details>
  );
}
