// Hands the user a file that the page has made. A plain link would not do, since calls carry their credentials in a header.

/** The browser needs a moment to take the content. */
const KEPT_FOR = 60_000;

export function download(name: string, content: Blob) {
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_FOR);
}
