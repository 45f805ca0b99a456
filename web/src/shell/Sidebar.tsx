import { useQuery } from "@tanstack/react-query";
import { LogOut, Moon, Sun } from "lucide-react";
import type { ReactNode } from "react";
import { Link, useLocation } from "wouter";

import { client, hasCredentials, setCredentials } from "../api/client";
import { POLL } from "../api/queries";
import type { Whoami } from "../api/types";
import logo from "../assets/cairn.svg";
import { count } from "../lib/format";
import { Button } from "../ui/Button";
import { SECTIONS } from "./sections";
import { Shortcuts } from "./Shortcuts";
import { setTheme, useTheme } from "./theme";

function signOut(): void {
  setCredentials(null);
  location.reload();
}

export function Sidebar({ caller }: { caller: Whoami }): ReactNode {
  const [path] = useLocation();
  const other = useTheme() === "dark" ? "light" : "dark";
  const { data: waiting = 0 } = useQuery({
    queryKey: ["threads", "waiting"],
    queryFn: () => client.threads.count({ status: "interrupted" }),
    refetchInterval: POLL,
  });
  return (
    <header className="sidebar">
      <div className="brand">
        <img src={logo} alt="" /> Cairn
      </div>
      <nav aria-label="Sections">
        {SECTIONS.map(({ name, path: to, icon: Icon }) => (
          <Link key={name} href={to} aria-current={`/${path.split("/")[1]}` === to ? "page" : undefined}>
            <Icon /> <span>{name}</span>
            {name === "Inbox" && waiting > 0 && <b>{count(waiting)}</b>}
          </Link>
        ))}
      </nav>
      <div className="account">
        <small>{caller.auth === "none" ? "No sign-in" : `${caller.identity}${caller.admin ? " · admin" : ""}`}</small>
        <Shortcuts />
        <Button
          tone="quiet"
          icon={other === "dark" ? Moon : Sun}
          label={`Switch to the ${other} theme`}
          onClick={() => setTheme(other)}
        />
        {hasCredentials() && <Button tone="quiet" icon={LogOut} label="Sign out" onClick={signOut} />}
      </div>
    </header>
  );
}
