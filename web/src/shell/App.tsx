import { Compass } from "lucide-react";
import { Component, type ReactNode } from "react";
import { Link, Route, Switch, useLocation } from "wouter";

import { useWhoami } from "../api/queries";
import { View } from "../ui/layout";
import { Empty, ErrorNotice, Loaded } from "../ui/states";
import { Toasts } from "../ui/Toasts";
import { AssistantView } from "../views/assistants/AssistantView";
import { AssistantsView } from "../views/assistants/AssistantsView";
import { CronView } from "../views/crons/CronView";
import { CronsView } from "../views/crons/CronsView";
import { InboxView } from "../views/inbox/InboxView";
import { OverviewView } from "../views/overview/OverviewView";
import { PlaygroundView } from "../views/playground/PlaygroundView";
import { RunView } from "../views/runs/RunView";
import { RunsView } from "../views/runs/RunsView";
import { StoreView } from "../views/store/StoreView";
import { ThreadView } from "../views/threads/ThreadView";
import { ThreadsView } from "../views/threads/ThreadsView";
import { Sidebar } from "./Sidebar";
import { SignIn } from "./SignIn";

/** Keeps the other views in reach if data of an unforeseen shape breaks one. */
class Boundary extends Component<{ children: ReactNode }, { error: Error | null }> {
  state = { error: null };

  static getDerivedStateFromError(cause: Error): { error: Error } {
    return { error: new Error(`This view could not be drawn: ${cause.message}`) };
  }

  render(): ReactNode {
    if (!this.state.error) return this.props.children;
    return (
      <View title="Something went wrong">
        <ErrorNotice error={this.state.error} retry={() => location.reload()} />
      </View>
    );
  }
}

function Views(): ReactNode {
  const [path] = useLocation();
  return (
    <Boundary key={path}>
      <Switch>
        <Route path="/" component={OverviewView} />
        <Route path="/threads" component={ThreadsView} />
        <Route path="/threads/:id">{({ id }) => <ThreadView id={id} />}</Route>
        <Route path="/inbox" component={InboxView} />
        <Route path="/playground" component={PlaygroundView} />
        <Route path="/runs" component={RunsView} />
        <Route path="/runs/:id">{({ id }) => <RunView id={id} />}</Route>
        <Route path="/assistants" component={AssistantsView} />
        <Route path="/assistants/:id">{({ id }) => <AssistantView id={id} />}</Route>
        <Route path="/crons" component={CronsView} />
        <Route path="/crons/:id">{({ id }) => <CronView id={id} />}</Route>
        <Route path="/store" component={StoreView} />
        <Route>
          <View title="Not found">
            <Empty icon={Compass} title="No view has this address">
              Check the link, or start from the <Link href="/">overview</Link>.
            </Empty>
          </View>
        </Route>
      </Switch>
    </Boundary>
  );
}

export function App(): ReactNode {
  const whoami = useWhoami();
  if (!whoami.data) {
    return (
      <main className="sign-in">
        <Loaded query={whoami}>{() => null}</Loaded>
      </main>
    );
  }
  if (!whoami.data.authenticated) return <SignIn caller={whoami.data} />;
  return (
    <div className="shell">
      <button className="button skip" onClick={() => document.querySelector("main")?.focus()}>
        Skip to the content
      </button>
      <Sidebar caller={whoami.data} />
      <main tabIndex={-1}>
        <Views />
      </main>
      <Toasts />
    </div>
  );
}
