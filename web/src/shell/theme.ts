// The system's light or dark, unless the user has chosen the other.

import { useSyncExternalStore } from "react";

const CHOICE = "muster.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const changes = new EventTarget();

const ofSystem = () => (system.matches ? "dark" : "light");
const current = () => localStorage.getItem(CHOICE) ?? ofSystem();

function apply() {
  document.documentElement.dataset.theme = current();
  changes.dispatchEvent(new Event("change"));
}

system.addEventListener("change", apply);
apply();

function subscribe(notify: () => void) {
  changes.addEventListener("change", notify);
  return () => changes.removeEventListener("change", notify);
}

// A render must not ask `system`. If that sees a change first, Chromium sends no event for it.
export const useTheme = () => useSyncExternalStore(subscribe, () => document.documentElement.dataset.theme);

export function switchTheme() {
  const other = current() === "dark" ? "light" : "dark";
  if (other === ofSystem()) localStorage.removeItem(CHOICE);
  else localStorage.setItem(CHOICE, other);
  apply();
}
