import type { LucideIcon } from "lucide-react";
import type { ComponentProps, ReactNode } from "react";

export interface ButtonProps extends ComponentProps<"button"> {
  icon?: LucideIcon;
  tone?: "primary" | "danger" | "quiet";
  /** The name of a button that shows only its icon. */
  label?: string;
}

export function Button({ icon: Icon, tone, label, children, ...rest }: ButtonProps): ReactNode {
  return (
    <button type="button" className="button" data-tone={tone} aria-label={label} title={label} {...rest}>
      {Icon && <Icon />}
      {children && <span>{children}</span>}
    </button>
  );
}
