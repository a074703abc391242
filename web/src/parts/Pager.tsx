// The buttons that turn a list's pages.

import { change, useRoute } from "../route";

/** A token leads only forward, so the address also has those of so many earlier pages. */
const PAGES_REMEMBERED = 20;
/** This stands for the first page, which has no token. No token has it, nor the dot that parts them. */
const FIRST = "*";

/** `next` is the token of the next page, if there is one. While `isLoading`, it is still that of the page before. */
export function Pager({ next, isLoading }: { next?: string; isLoading: boolean }) {
  const { params } = useRoute();
  const token = params.get("page");
  const earlier = params.get("pages")?.split(".") ?? [];
  const turn = (page: string | undefined, pages: string[]) =>
    change({ page: page === FIRST ? "" : page, pages: pages.slice(-PAGES_REMEMBERED).join(".") });
  if (!token && !next) return null;
  return (
    <nav aria-label="Pages">
      <button type="button" disabled={!token} onClick={() => turn(FIRST, [])}>
        First
      </button>
      <button type="button" disabled={!earlier.length} onClick={() => turn(earlier.at(-1), earlier.slice(0, -1))}>
        Previous
      </button>
      <button type="button" disabled={!next || isLoading} onClick={() => turn(next, [...earlier, token ?? FIRST])}>
        Next
      </button>
    </nav>
  );
}
