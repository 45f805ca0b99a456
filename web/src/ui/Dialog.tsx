import { X } from "lucide-react";
import { useId, useLayoutEffect, useRef, useState, type ReactNode } from "react";
import { createPortal } from "react-dom";

import { useAction } from "../api/queries";
import { Button, type ButtonProps } from "./Button";
import { ErrorNotice } from "./states";

export interface Closable {
  onClose: () => void;
}

interface DialogProps extends Closable {
  title: string;
  children: ReactNode;
}

export function Dialog({ title, onClose, children }: DialogProps): ReactNode {
  const id = useId();
  const ref = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    dialog?.querySelector<HTMLElement>("input:not([readonly]), textarea, select, footer > button")?.focus();
    // Closing it before it is removed gives the focus back to what opened it.
    return () => dialog?.close();
  }, []);
  // In the body it takes no style from what opened it, and its form is inside no other.
  return createPortal(
    <dialog
      ref={ref}
      aria-labelledby={id}
      onClose={(event) => event.target !== event.currentTarget || event.currentTarget.open || onClose()}
    >
      <header>
        <h2 id={id}>{title}</h2>
        <Button tone="quiet" icon={X} label="Close" onClick={onClose} />
      </header>
      {children}
    </dialog>,
    document.body,
  );
}

interface FormDialogProps extends DialogProps {
  submit: string;
  danger?: boolean;
  /** Another action, apart from the form's own. */
  extra?: ReactNode;
  /** What it throws is shown, and what was typed stays. */
  onSubmit: (form: FormData) => Promise<unknown>;
}

export function FormDialog({ title, submit, danger, extra, onSubmit, onClose, children }: FormDialogProps): ReactNode {
  const action = useAction((form: FormData) => onSubmit(form).then(onClose));
  return (
    <Dialog title={title} onClose={onClose}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          event.stopPropagation();
          if (!action.isPending) action.mutate(new FormData(event.currentTarget));
        }}
      >
        <div className="dialog-body stack">{children}</div>
        <ErrorNotice error={action.error} />
        <footer>
          {extra && <div className="grow">{extra}</div>}
          <Button onClick={onClose}>Cancel</Button>
          <Button type="submit" tone={danger ? "danger" : "primary"} aria-busy={action.isPending}>
            {submit}
          </Button>
        </footer>
      </form>
    </Dialog>
  );
}

export function DialogButton({
  dialog,
  ...rest
}: ButtonProps & { dialog: (close: () => void) => ReactNode }): ReactNode {
  const [open, setOpen] = useState(false);
  return (
    <>
      <Button aria-haspopup="dialog" onClick={() => setOpen(true)} {...rest} />
      {open && dialog(() => setOpen(false))}
    </>
  );
}

interface ConfirmButtonProps extends ButtonProps {
  question: string;
  consequence: ReactNode;
  confirm: string;
  /** For an action that loses nothing. */
  harmless?: boolean;
  onConfirm: (form: FormData) => Promise<unknown>;
}

export function ConfirmButton({
  question,
  consequence,
  confirm,
  harmless,
  onConfirm,
  ...rest
}: ConfirmButtonProps): ReactNode {
  const dialog = (close: () => void): ReactNode => (
    <FormDialog title={question} submit={confirm} danger={!harmless} onSubmit={onConfirm} onClose={close}>
      {typeof consequence === "string" ? <p>{consequence}</p> : consequence}
    </FormDialog>
  );
  return <DialogButton dialog={dialog} {...rest} />;
}
