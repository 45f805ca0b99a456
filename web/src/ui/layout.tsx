import { ChevronRight } from "lucide-react";
import { useEffect, useId, type ReactNode } from "react";
import { Link } from "wouter";

interface ViewProps {
  title: string;
  /** The list that this view belongs to. */
  parent?: "Threads" | "Runs" | "Assistants" | "Crons";
  badge?: ReactNode;
  actions?: ReactNode;
  /** Fills the window with panes that scroll by themselves. */
  fill?: boolean;
  children: ReactNode;
}

export function View({ title, parent, badge, actions, fill, children }: ViewProps): ReactNode {
  useEffect(() => {
    document.title = `${title} · Cairn`;
  }, [title]);
  return (
    <>
      <header className="view-header">
        <div className="view-title">
          {parent && (
            <>
              <Link href={`/${parent.toLowerCase()}`}>{parent}</Link>
              <ChevronRight />
            </>
          )}
          <h1>{title}</h1>
          {badge}
        </div>
        <div className="row">{actions}</div>
      </header>
      <div className={fill ? "view-fill" : "view-body"}>{children}</div>
    </>
  );
}

interface CardProps {
  title: string;
  aside?: ReactNode;
  /** Leaves out the padding, for a table. */
  flush?: boolean;
  children: ReactNode;
}

export function Card({ title, aside, flush, children }: CardProps): ReactNode {
  const id = useId();
  return (
    <section className="card" aria-labelledby={id}>
      <header>
        <h2 id={id}>{title}</h2>
        {aside}
      </header>
      <div className={flush ? undefined : "card-body stack"}>{children}</div>
    </section>
  );
}

interface ChoiceProps<T extends string> {
  label: string;
  options: Partial<Record<T, string>>;
  value: T;
  onChange: (value: T) => void;
}

/** A row of radio buttons, which the arrow keys move through. */
export function Choice<T extends string>({ label, options, value, onChange }: ChoiceProps<T>): ReactNode {
  const name = useId();
  return (
    <div className="choice" role="radiogroup" aria-label={label}>
      {(Object.keys(options) as T[]).map((option) => (
        <label key={option}>
          <input type="radio" name={name} checked={option === value} onChange={() => onChange(option)} />
          {options[option]}
        </label>
      ))}
    </div>
  );
}
