// Keeps the page still while a button or a link is pressed. A click counts only if the pointer goes down and comes up on
// the same element, so an update in between would lose it, or give it to another row.

/** The pointer's release can go unseen, as when a menu of the browser opens. */
const LONGEST_PRESS = 3000;

let waiting: (() => void)[] | undefined;
let timer: ReturnType<typeof setTimeout>;

function releaseAfter(milliseconds: number) {
  clearTimeout(timer);
  timer = setTimeout(() => {
    const updates = waiting ?? [];
    waiting = undefined;
    for (const update of updates) update();
  }, milliseconds);
}

addEventListener("pointerdown", ({ target }) => {
  if (!(target instanceof Element && target.closest("a, button, [type=checkbox]"))) return;
  waiting ??= [];
  releaseAfter(LONGEST_PRESS);
});
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => releaseAfter(0));

/** Runs the update now, or else right after the click that is under way. */
export function afterPress(update: () => void) {
  if (waiting) waiting.push(update);
  else update();
}
