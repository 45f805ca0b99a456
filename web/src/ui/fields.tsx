import { Search } from "lucide-react";
import { cloneElement, useId, type ComponentProps, type ReactElement, type ReactNode } from "react";

import { useAssistants } from "../api/queries";
import { useParameters } from "../lib/url";

interface FieldProps {
  label: string;
  hint?: ReactNode;
  children: ReactElement<ComponentProps<"input">>;
}

export function Field({ label, hint, children }: FieldProps): ReactNode {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {cloneElement(children, { id, "aria-describedby": hint ? `${id}-hint` : undefined })}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

export function Checkbox({ children, ...rest }: ComponentProps<"input">): ReactNode {
  return (
    <label className="checkbox">
      <input type="checkbox" {...rest} />
      {children}
    </label>
  );
}

export function JsonInput(props: ComponentProps<"textarea">): ReactNode {
  return <textarea className="mono" spellCheck={false} autoCapitalize="off" {...props} />;
}

export function fieldText(form: FormData, name: string): string {
  const value = form.get(name);
  return typeof value === "string" ? value : "";
}

/** Sets the URL's q on Enter, or when it is cleared. */
export function SearchBox({ label, placeholder }: { label: string; placeholder: string }): ReactNode {
  const [{ q = "" }, change] = useParameters();
  return (
    <label className="search">
      <Search />
      <input
        type="search"
        aria-label={label}
        placeholder={placeholder}
        defaultValue={q}
        ref={(input) => {
          if (input && input !== document.activeElement) input.value = q;
        }}
        onKeyDown={(event) => event.key === "Enter" && change({ q: event.currentTarget.value.trim(), offset: 0 })}
        onChange={(event) => event.target.value === "" && change({ q: "", offset: 0 })}
      />
      <kbd aria-hidden>/</kbd>
    </label>
  );
}

export function AssistantSelect({ any, ...rest }: ComponentProps<"select"> & { any?: string }): ReactNode {
  const { data } = useAssistants();
  return (
    <select {...rest}>
      {any && <option value="">{any}</option>}
      {data?.map(({ assistant_id, name }) => (
        <option key={assistant_id} value={assistant_id}>
          {name}
        </option>
      ))}
    </select>
  );
}

export function GraphOptions(): ReactNode {
  const graphs = new Set(useAssistants().data?.map((assistant) => assistant.graph_id));
  return [...graphs].sort().map((graph) => <option key={graph}>{graph}</option>);
}
