// The library streams tokens from a queue that all runs share, so under load they would come after the step that
// wrote them. This makes it wait for them, as it does for its other streams.

import type { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import { CallbackManager } from "@langchain/core/callbacks/manager";

import { isTokenHandler } from "./internals.ts";

class InOrder extends CallbackManager {
  override addHandler(handler: BaseCallbackHandler, inherit?: boolean): void {
    if (isTokenHandler(handler)) handler.awaitHandlers = true;
    super.addHandler(handler, inherit);
  }

  override copy(handlers?: BaseCallbackHandler[], inherit?: boolean): CallbackManager {
    return Object.setPrototypeOf(super.copy(handlers, inherit), InOrder.prototype) as InOrder;
  }
}

export function withTokensInOrder(handlers: BaseCallbackHandler[]): CallbackManager {
  return new InOrder().copy(handlers, true);
}
