import { useSyncExternalStore } from "react";

export type Theme = "light" | "dark";

const CHOICE = "cairn.theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const listeners = new Set<() => void>();

function systemTheme(): Theme {
  return prefersDark.matches ? "dark" : "light";
}

function currentTheme(): Theme {
  return (localStorage.getItem(CHOICE) as Theme | null) ?? systemTheme();
}

function apply(): void {
  document.documentElement.dataset.theme = currentTheme();
  for (const listener of listeners) listener();
}

prefersDark.addEventListener("change", apply);
apply();

/** Choosing the system's theme goes back to following the system. */
export function setTheme(theme: Theme): void {
  if (theme === systemTheme()) localStorage.removeItem(CHOICE);
  else localStorage.setItem(CHOICE, theme);
  apply();
}

function subscribe(listener: () => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function useTheme(): Theme {
  return useSyncExternalStore(subscribe, currentTheme);
}
