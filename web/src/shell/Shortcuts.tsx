import { Keyboard } from "lucide-react";
import { useEffect, useState, type ReactNode } from "react";
import { useLocation } from "wouter";

import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { SECTIONS } from "./sections";

const letterOf = (name: string): string => name.charAt(0).toLowerCase();

const HELP: [string, string[]][] = [
  ...SECTIONS.map(({ name }): [string, string[]] => [`Go to ${name}`, ["g", letterOf(name)]]),
  ["Search", ["/"]],
  ["Move through a timeline", ["↑", "↓"]],
  ["Show these shortcuts", ["?"]],
];

/** Listens for the shortcuts, and is the button that lists them. */
export function Shortcuts(): ReactNode {
  const [open, setOpen] = useState(false);
  const [, navigate] = useLocation();
  useEffect(() => {
    let previous = "";
    const onKey = (event: KeyboardEvent): void => {
      const isTyping = (event.target as Element).closest("input:not([type=radio]), textarea, select, dialog");
      if (isTyping || event.metaKey || event.ctrlKey || event.altKey) return;
      const section = previous === "g" && SECTIONS.find(({ name }) => letterOf(name) === event.key);
      previous = event.key;
      if (section) navigate(section.path);
      else if (event.key === "?") setOpen(true);
      else if (event.key === "/") document.querySelector<HTMLElement>("input[type=search]")?.focus();
      else return;
      event.preventDefault();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, [navigate]);
  return (
    <>
      <Button tone="quiet" icon={Keyboard} label="Keyboard shortcuts" onClick={() => setOpen(true)} />
      {open && (
        <Dialog title="Keyboard shortcuts" onClose={() => setOpen(false)}>
          <dl className="dialog-body shortcuts">
            {HELP.map(([action, keys]) => (
              <div key={action}>
                <dt>{action}</dt>
                <dd>
                  {keys.map((key) => (
                    <kbd key={key}>{key}</kbd>
                  ))}
                </dd>
              </div>
            ))}
          </dl>
        </Dialog>
      )}
    </>
  );
}
