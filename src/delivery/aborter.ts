/** Ends one attempt early. A signal is costly to make, so none is made until somebody asks for it. */
export class Aborter {
  reason: Error | undefined;
  /** Of the whole attempt, its acknowledgement included. */
  onAbort: ((reason: Error) => void) | undefined;
  private handler: AbortController | undefined;

  abort(reason: Error): void {
    this.reason ??= reason;
    this.onAbort?.(reason);
    this.handler?.abort(reason);
  }

  /** The handler's signal aborts only while it runs: a renewal that crosses the ack finds the lease gone. */
  async runHandler(handle: (context: { readonly signal: AbortSignal }) => unknown): Promise<void> {
    const own = (this.handler = new AbortController());
    const signal = { wasTaken: false };
    try {
      await handle({
        get signal() {
          signal.wasTaken = true;
          return own.signal;
        },
      });
    } finally {
      this.handler = undefined;
    }
    // A handler that was told to stop may have returned with its work undone. One that never listened has not.
    if (this.reason && signal.wasTaken) throw this.reason;
  }
}
