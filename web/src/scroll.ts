// Keeps how far the page is scrolled in the address, so that Back, a reload and a shared link all return to the place.

import { useLayoutEffect, useRef } from "react";
import { linkWith, SCROLL, useRoute } from "./route";

/** Browsers limit how often an address may be rewritten. */
const SETTLE_MILLISECONDS = 350;
/** The view may take so long to become tall enough. */
const PATIENCE = 10_000;

history.scrollRestoration = "manual";

export function useScrollInAddress() {
  const route = useRoute();
  const lastPath = useRef<string>(undefined);
  useLayoutEffect(() => {
    const view = linkWith({});
    const asked = Number(new URLSearchParams(location.hash.split("?")[1]).get(SCROLL)) || 0;
    // An entry of the history gets a state below, so one that has none is new. A new filter or order keeps the place.
    const staysPut = !asked && history.state === null && lastPath.current === route.path;
    lastPath.current = route.path;
    let goal = staysPut ? undefined : asked;

    const record = () => {
      if (goal !== undefined || linkWith({}) !== view) return;
      const address = linkWith({ [SCROLL]: scrollY < 1 ? "" : String(Math.round(scrollY)) });
      if (address !== location.hash || history.state === null) history.replaceState({}, "", address);
    };
    const approach = () => {
      if (goal === undefined) return;
      scrollTo(0, goal);
      if (scrollY > goal - 1) goal = undefined;
    };
    const giveUp = () => {
      goal = undefined;
    };
    approach();
    record();

    const growth = new ResizeObserver(approach);
    growth.observe(document.body);
    const deadline = setTimeout(giveUp, PATIENCE);
    let settling: ReturnType<typeof setTimeout>;
    const recordSoon = () => {
      clearTimeout(settling);
      settling = setTimeout(record, SETTLE_MILLISECONDS);
    };
    const leaving = new AbortController();
    const options = { signal: leaving.signal, capture: true, passive: true };
    addEventListener("scroll", recordSoon, options);
    for (const mayLeave of ["click", "submit"]) addEventListener(mayLeave, record, options);
    for (const takesOver of ["wheel", "pointerdown", "keydown"]) addEventListener(takesOver, giveUp, options);
    return () => {
      leaving.abort();
      growth.disconnect();
      clearTimeout(deadline);
      clearTimeout(settling);
    };
  }, [route]);
}
