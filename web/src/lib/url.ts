// The router's own useSearch would unescape a second time.
import { navigate, useSearch } from "wouter/use-browser-location";

type Changes = Record<string, string | number | null | undefined>;

/** A view's state lives in its URL, so that it can be shared and reloaded. */
export function useParameters(): [Partial<Record<string, string>>, (changes: Changes, replace?: boolean) => void] {
  const current = new URLSearchParams(useSearch());
  const change = (changes: Changes, replace = false): void => {
    const next = new URLSearchParams(location.search);
    for (const [name, value] of Object.entries(changes)) {
      if (value) next.set(name, String(value));
      else next.delete(name);
    }
    navigate(location.pathname + (next.size > 0 ? `?${next}` : ""), { replace });
  };
  return [Object.fromEntries(current), change];
}

export function offsetOf(text: string | undefined): number {
  return Math.max(0, Math.trunc(Number(text)) || 0);
}
