import {
  Activity,
  Bot,
  CalendarClock,
  Database,
  FlaskConical,
  Inbox,
  LayoutDashboard,
  MessagesSquare,
} from "lucide-react";

/** Each is reached by g and its name's first letter. */
export const SECTIONS = [
  { name: "Overview", path: "/", icon: LayoutDashboard },
  { name: "Threads", path: "/threads", icon: MessagesSquare },
  { name: "Inbox", path: "/inbox", icon: Inbox },
  { name: "Playground", path: "/playground", icon: FlaskConical },
  { name: "Runs", path: "/runs", icon: Activity },
  { name: "Assistants", path: "/assistants", icon: Bot },
  { name: "Crons", path: "/crons", icon: CalendarClock },
  { name: "Store", path: "/store", icon: Database },
];
