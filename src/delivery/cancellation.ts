/** Ends one attempt early. A signal is costly to make, so none is made until somebody asks for it. */
export class Cancellation {
  private readonly whole = new AbortController();
  private handler: AbortController | undefined;
  private reason: Error | undefined;

  /** Of the whole attempt, its acknowledgement included. */
  get signal(): AbortSignal {
    return this.whole.signal;
  }

  abort(reason: Error): void {
    this.reason ??= reason;
    this.whole.abort(reason);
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
