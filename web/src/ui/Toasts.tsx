import { Check } from "lucide-react";
import { useEffect, useState, type ReactNode } from "react";

const announcements = new EventTarget();

/** Says briefly that something was done. */
export function toast(text: string): void {
  announcements.dispatchEvent(new CustomEvent("toast", { detail: text }));
}

export function Toasts(): ReactNode {
  const [text, setText] = useState("");
  useEffect(() => {
    let timer = 0;
    const show = (event: Event): void => {
      setText((event as CustomEvent<string>).detail);
      clearTimeout(timer);
      timer = window.setTimeout(() => setText(""), 4000);
    };
    announcements.addEventListener("toast", show);
    return () => announcements.removeEventListener("toast", show);
  }, []);
  return (
    <div role="status">
      {text && (
        <div className="toast">
          <Check /> {text}
        </div>
      )}
    </div>
  );
}
